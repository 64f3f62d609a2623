// `chaos_pauses SEED PAUSES`: busy jobs in a pool that is too small for them all, paused by hand,
// for each other and out of deadlocks, while processes and daemons are stopped and killed, and the
// driver fails.
#include <csignal>
#include <iostream>
#include <thread>

#include "tests/chaos/board.hpp"
#include "tests/support/daemon.hpp"

namespace vrampool::chaos {
namespace {

using namespace test;

// The first two are the ranks of one job.
constexpr size_t process_count = 5;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

std::string job_of(size_t index) { return text("job{}", std::max<size_t>(index, 1)); }

class Chaos {
 public:
  explicit Chaos(uint64_t seed)
      : dice_(seed),
        daemon_(
            {.capacity = "32m",
             .config = "pause = 'idle'\npause_after = '0s'\nwait = '200ms'\nidle_timeout = '1s'",
             .machine = {.gpus = 2}}),
        board_(map_board(daemon_.folder() / "board")) {
    for (size_t index = 0; index < process_count; ++index) spawn(index);
  }

  void run(uint64_t pauses) {
    for (uint64_t told = 0; pauses_ < pauses;) {
      blow();
      if (pauses_ < pauses && pauses_ / 1000 > told / 1000)
        std::cout << summary(told = pauses_) << '\n' << std::flush;
      require(Clock::now() < paused_at_ + patience, "No job can be paused any more.");
    }
    for (size_t index = 0; index < process_count; ++index) {
      board_.seats.at(index).must_leave = true;
      order(wire::ResumeJobT{.job = job_of(index)}, 0s);
    }
    for (std::optional<Process>& process : processes_) {
      const Outcome outcome = process->wait();
      require(outcome.exit_code == 0, "A process left badly:\n" + outcome.err);
    }
    read_log();
    for (const std::string& problem : daemon_.finish()) require(false, problem);
    require(board_.blocks_checked > pauses, "Too little was checked.");
    std::cout << summary(pauses_) << '\n';
  }

  std::string evidence() {
    const std::string log = daemon_.process().err();
    return daemon_.cli({"status"}).out + log.substr(log.size() - std::min(log.size(), 3000UL));
  }

 private:
  std::string summary(uint64_t pauses) const {
    return text(
        "{} pauses by hand and {} for other jobs; {} kills, {} daemon kills, {} stops, {} driver "
        "faults; {} blocks checked, {} requests refused",
        pauses, for_others_, kills_, daemon_kills_, stops_, faults_, board_.blocks_checked.load(),
        board_.refusals.load());
  }

  void spawn(size_t index) {
    board_.seats.at(index).catches_sigint = false;
    processes_[index].emplace(
        Words{program("chaos_restless"), daemon_.folder() / "board", std::to_string(index),
              std::to_string(dice_.seed())},
        daemon_.environment() + Words{"VRAMPOOL_JOB=" + job_of(index), "LD_PRELOAD=" PRELOAD,
                                      "ASAN_OPTIONS=verify_asan_link_order=0"});
  }

  // What was ordered goes on after the time is over. True if it was done within it.
  bool order(Message request, Duration limit) {
    const Socket socket = daemon_.connect();
    request.request = RequestId{2};
    value_of(socket.send(request, patience));
    for (const TimePoint end = Clock::now() + limit;;) {
      // The first word shows that the daemon has the order.
      const auto reply = socket.receive(patience);
      if (!reply || reply->as<wire::QueuedT>() == nullptr) {
        return reply && reply->as<wire::DoneT>() != nullptr;
      }
      if (!socket.wait_readable(std::max<Duration>(end - Clock::now(), 0s))) return false;
    }
  }

  void rest(Duration longest) {
    std::this_thread::sleep_for(Duration{dice_.below(longest.count())});
  }

  void blow() {
    const size_t index = dice_.below(process_count);
    const bool was_awake = daemon_.job(job_of(index)).state != JobState::paused;
    const bool is_disturbed = dice_.one_in(12);
    if (order(wire::PauseJobT{.job = job_of(index)}, is_disturbed ? 0s : 2s) && was_awake) {
      ++pauses_;
      paused_at_ = Clock::now();
    }
    if (is_disturbed) disturb(index);
    order(wire::ResumeJobT{.job = job_of(index)}, dice_.one_in(4) ? 0s : 20ms);
    if (dice_.one_in(12)) disturb(index);
    rest(6ms);
    for (std::optional<Process>& process : processes_) {
      if (process->running()) continue;
      const Outcome outcome = process->wait();
      require(false, text("Process {} ended with status {} and signal {}:\n{}", process->pid(),
                          outcome.exit_code, outcome.signal, outcome.err));
    }
    for (const std::string& violation : daemon_.machine().violations()) require(false, violation);
  }

  // In the middle of a pause or a waking.
  void disturb(size_t index) {
    rest(2ms);
    Process& process = *processes_[index];
    const uint64_t roll = dice_.below(100);
    if (roll < 35) {
      process.freeze();
      rest(30ms);
      process.signal(SIGCONT);
      ++stops_;
    } else if (roll < 70) {
      if (board_.seats.at(index).catches_sigint) process.signal(SIGINT);
    } else if (roll < 75) {
      // Only the daemon makes this call, and a job has to live with its failure.
      sim::Injection fault = daemon_.machine().fail(sim::Call::create, CUDA_ERROR_OUT_OF_MEMORY);
      rest(10ms);
      faults_ += fault.hits();
      fault.lift();
    } else if (roll < 90) {
      process.kill();
      spawn(index);
      ++kills_;
    } else {
      read_log();
      daemon_.kill();
      rest(50ms);
      daemon_.start();
      ++daemon_kills_;
    }
  }

  void read_log() {
    const std::string log = daemon_.process().err();
    for (size_t at = 0; (at = log.find("is paused for job", at + 1)) != std::string::npos;) {
      ++for_others_;
    }
  }

  Dice dice_;
  Daemon daemon_;
  Board& board_;
  std::array<std::optional<Process>, process_count> processes_;
  TimePoint paused_at_ = Clock::now();
  uint64_t pauses_ = 0;
  uint64_t for_others_ = 0;
  uint64_t kills_ = 0;
  uint64_t daemon_kills_ = 0;
  uint64_t stops_ = 0;
  uint64_t faults_ = 0;
};

}  // namespace
}  // namespace vrampool::chaos

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: chaos_pauses SEED PAUSES\n";
    return 2;
  }
  std::optional<vrampool::chaos::Chaos> chaos;
  try {
    chaos.emplace(std::stoull(argv[1])).run(std::stoull(argv[2]));
  } catch (const std::exception& failure) {
    std::cerr << "FAILED: " << failure.what() << '\n' << (chaos ? chaos->evidence() : "");
    return 1;
  }
  std::cout << "Nothing was lost.\n";
}
