// One process of the chaos of pauses: `chaos_restless BOARD SEAT SEED`. Its threads allocate,
// launch, copy, lend and capture, and leave their work queued. It ends with status 1 at the first
// wrong word.
#include <csignal>
#include <iostream>
#include <thread>

#include "tests/chaos/board.hpp"
#include "tests/pause/work.hpp"

namespace vrampool::chaos {
namespace {

using test::Block;
using test::must;
using test::Refusal;

constexpr size_t most_blocks = 4;

class Worker {
 public:
  Worker(vrampool_client* client, int device, Board& board, uint64_t seed)
      : client_(client), device_(device), board_(board), dice_(seed), work_(client, device) {}

  void run(const Seat& seat) {
    while (!seat.must_leave) {
      try {
        act();
      } catch (const Refusal& refusal) {
        const bool is_chaos = refusal.status == VRAMPOOL_ERROR_OUT_OF_MEMORY ||
                              refusal.status == VRAMPOOL_ERROR_INTERRUPTED;
        if (!is_chaos) throw;
        ++board_.refusals;
      }
      // All of a process's threads rest together at times, so that it is idle.
      const bool naps = (Clock::now().time_since_epoch() / 400ms + getpid()) % 4 == 0;
      std::this_thread::sleep_for(naps ? 50ms : 1us * dice_.below(3000));
    }
    while (!blocks_.empty()) release();
  }

 private:
  void act() {
    const uint64_t roll = dice_.below(100);
    if (blocks_.size() < 2 || (roll < 30 && blocks_.size() < most_blocks)) {
      blocks_.push_back(work_.allocate(4 + 4 * dice_.below(dice_.one_in(8) ? 800'000 : 20'000)));
      return work_.write(blocks_.back(), seed());
    }
    std::swap(blocks_[dice_.below(blocks_.size())], blocks_.back());
    Block& block = blocks_.back();
    if (roll < 55) return release();
    if (roll < 65) return check(block);
    if (roll < 75) return rewrite(block);
    if (roll < 88 && block.bytes <= blocks_[0].bytes) {
      check(block);
      return work_.copy(block, blocks_[0]);
    }
    if (roll >= 88 && roll < 92) return lend(block);
    if (roll >= 92 && roll < 96) return capture(block);
    if (roll >= 96) must(vrampool_trim(client_, device_));
  }

  uint32_t seed() { return static_cast<uint32_t>(dice_.seed()); }

  void check(const Block& block) {
    work_.check(block);
    ++board_.blocks_checked;
  }

  void rewrite(Block& block) {
    check(block);
    work_.write(block, seed());
  }

  void release() {
    check(blocks_.back());
    must(vrampool_free(client_, blocks_.back().pointer()));
    blocks_.pop_back();
  }

  // The loan must still be the block itself, after whatever pause has come between.
  void lend(Block& block) {
    Block loan;
    void* base = nullptr;
    try {
      std::tie(loan, base) = work_.lend_to_itself(block);
    } catch (const Refusal& refusal) {
      // A loan can be lost with a daemon.
      if (refusal.status == VRAMPOOL_ERROR_NOT_FOUND) return;
      throw;
    }
    std::this_thread::sleep_for(1ms * dice_.below(10));
    rewrite(block);
    loan.seed = block.seed;
    check(loan);
    // That is refused during another thread's capture.
    while (vrampool_end_borrow(client_, device_, base) != VRAMPOOL_OK) std::this_thread::yield();
  }

  void capture(Block& block) {
    check(block);
    vrampool_graph_pool pool = 0;
    must(vrampool_graph_pool_create(client_, &pool));
    Block out = block;
    CUgraphExec graph = work_.capture(pool, out, seed());
    for (int replay = 0; replay < 3; ++replay) {
      rewrite(block);
      must(cuGraphLaunch(graph, work_.stream()));
      block.seed = out.seed;
      std::this_thread::sleep_for(1ms * dice_.below(4));
    }
    check(block);
    must(cuGraphExecDestroy(graph));
    must(vrampool_graph_pool_release(client_, pool));
  }

  vrampool_client* const client_;
  const int device_;
  Board& board_;
  Dice dice_;
  test::Work work_;
  std::vector<Block> blocks_;
};

}  // namespace
}  // namespace vrampool::chaos

int main(int argc, char** argv) {
  using namespace vrampool::chaos;
  if (argc != 4) return 2;
  Board& board = map_board(argv[1]);
  Seat& seat = board.seats.at(std::stoul(argv[2]));
  Dice dice{std::stoull(argv[3])};
  std::signal(SIGINT, [](int) {});
  vrampool_client* client = nullptr;
  while (vrampool_connect(nullptr, &client) != VRAMPOOL_OK) {
    if (seat.must_leave) return 0;
    usleep(20'000);
  }
  seat.catches_sigint = true;
  {
    std::vector<std::jthread> threads;
    for (const int device : {0, 0, 1}) {
      threads.emplace_back([&, device, seed = dice.seed()] {
        try {
          Worker{client, device, board, seed}.run(seat);
        } catch (const Refusal& refusal) {
          std::cerr << refusal.what() << '\n';
          _exit(1);
        }
      });
    }
  }
  vrampool_close(client);
}
