// One client of the chaos test: `chaos_client BOARD SEAT SEED`. Its job's options and its GPUs come
// from the environment. It ends with status 1 at the first thing that must not happen.
#include <sys/wait.h>
#include <vrampool/vrampool.h>

#include <csignal>
#include <filesystem>
#include <sstream>
#include <thread>

#include "base/quantity.hpp"
#include "cli/commands/verifier.hpp"
#include "device/open_backend.hpp"
#include "tests/chaos/sharer.hpp"

namespace vrampool::chaos {
namespace {

constexpr size_t most_blocks = 4;

// The library numbers its chunks' fds above this. One that leaked would show in the driver's count.
constexpr int highest_ordinary_fd = 512;

int64_t count_fds(int highest = INT32_MAX) {
  return std::ranges::count_if(
      std::filesystem::directory_iterator{"/proc/self/fd"},
      [&](const auto& entry) { return std::stoi(entry.path().filename()) <= highest; });
}

std::vector<int> visible_gpus() {
  std::vector<int> gpus;
  std::istringstream list{std::getenv("CUDA_VISIBLE_DEVICES")};
  for (std::string gpu; std::getline(list, gpu, ',');) gpus.push_back(std::stoi(gpu));
  return gpus;
}

// The blocks of one thread.
class Trainer {
 public:
  Trainer(const Tenant& tenant, uint64_t seed)
      : tenant_(tenant), dice_(seed), sharer_(tenant, dice_.seed()) {
    for (int device = 0; device < vrampool_device_count(tenant.client); ++device) {
      verifiers_.emplace_back(tenant.backend, device);
    }
  }

  void work() {
    while (tenant_.board.audit == 0 && !tenant_.seat.must_leave) {
      act(static_cast<int>(dice_.below(verifiers_.size())));
      std::this_thread::sleep_for(1ms * dice_.below(60));
    }
    for (const cli::Verifier& verifier : verifiers_) must(verifier.check_all());
    tenant_.board.blocks_checked += blocks_.size();
    sharer_.check();
  }

 private:
  struct Block {
    int device;
    void* address;
  };

  void act(int device) {
    if (dice_.one_in(4)) return sharer_.act(device);
    const uint64_t roll = dice_.below(100);
    if (roll < 45 && blocks_.size() < most_blocks) return allocate(device);
    if (roll < 80) return release();
    if (roll < 90) return must(vrampool_step(tenant_.client));
    if (roll < 99) return must(vrampool_trim(tenant_.client, device));
    fork_and_wait();
  }

  void allocate(int device) {
    // The largest have more chunks than one message has fds.
    const Bytes most = dice_.one_in(12) ? 48_MiB : dice_.one_in(3) ? 1_MiB : 10_MiB;
    const Bytes size{1 + dice_.below(most.count())};
    void* block = nullptr;
    if (!tenant_.attempt(
            [&] { return vrampool_malloc(tenant_.client, device, size.count(), {}, &block); })) {
      return;
    }
    must(verifiers_[device].stamp(reinterpret_cast<Address>(block), size));
    blocks_.push_back({device, block});
  }

  void release() {
    if (blocks_.empty()) return;
    std::swap(blocks_[dice_.below(blocks_.size())], blocks_.back());
    const Block block = blocks_.back();
    blocks_.pop_back();
    must(verifiers_[block.device].check(reinterpret_cast<Address>(block.address)));
    ++tenant_.board.blocks_checked;
    must(vrampool_free(tenant_.client, block.address));
  }

  // As a data loader does, whatever the other threads are in the middle of.
  static void fork_and_wait() {
    const pid_t child = fork();
    if (child == 0) raise(SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  }

  const Tenant& tenant_;
  Dice dice_;
  Sharer sharer_;
  std::vector<cli::Verifier> verifiers_;
  std::vector<Block> blocks_;
};

// Null if it must leave first.
vrampool_client* join(Board& board, Seat& seat) {
  for (; !seat.must_leave; std::this_thread::sleep_for(20ms)) {
    if (const uint64_t audit = board.audit) {
      seat.audited = audit;
      continue;
    }
    vrampool_client* client = nullptr;
    const vrampool_status status = vrampool_connect(nullptr, &client);
    if (status != VRAMPOOL_ERROR_NO_DAEMON && status != VRAMPOOL_ERROR_OUT_OF_MEMORY &&
        status != VRAMPOOL_ERROR_INTERRUPTED) {
      must(status);
      return client;
    }
  }
  return nullptr;
}

void rest(const Tenant& tenant, int64_t fds_at_first) {
  while (const uint64_t audit = tenant.board.audit) {
    for (int device = 0; device < std::ssize(tenant.gpus); ++device) {
      vrampool_stats stats{.size = sizeof stats};
      must(vrampool_get_stats(tenant.client, device, &stats));
      tenant.seat.held_bytes.at(tenant.gpus[device]) = stats.held_bytes;
    }
    // A connection has its socket, its lease and its stats page.
    tenant.seat.leaked_fds = count_fds(highest_ordinary_fd) - fds_at_first - 3;
    tenant.seat.audited = audit;
    std::this_thread::sleep_for(20ms);
  }
}

void live(Board& board, Seat& seat, Dice dice) {
  std::signal(SIGINT, [](int) {});
  seat.catches_sigint = true;
  const auto backend = must(open_backend(BackendKind::cuda, Calls::of_program));
  const int64_t fds_at_first = count_fds();
  vrampool_client* client = join(board, seat);
  if (client == nullptr) return;
  const Tenant tenant{
      board,         seat, client, *backend, must(parse_duration(std::getenv("VRAMPOOL_WAIT"))),
      visible_gpus()};
  {
    Trainer first{tenant, dice.seed()};
    Trainer second{tenant, dice.seed()};
    while (!seat.must_leave) {
      std::thread other{[&] { second.work(); }};
      first.work();
      other.join();
      rest(tenant, fds_at_first);
    }
  }
  vrampool_close(client);
  if (const int64_t leaked = count_fds() - fds_at_first) die(text("{} fds have leaked.", leaked));
}

}  // namespace
}  // namespace vrampool::chaos

int main(int argc, char** argv) {
  using namespace vrampool::chaos;
  if (argc != 4) die("usage: chaos_client BOARD SEAT SEED");
  Board& board = map_board(argv[1]);
  live(board, board.seats.at(std::stoul(argv[2])), Dice{std::stoull(argv[3])});
}
