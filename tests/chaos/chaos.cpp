// `chaos SEED CLIENT_KILLS DAEMON_KILLS`: 32 clients on 4 simulated GPUs, under random signals.
//
// The seed fixes the clients' options and the order of the blows. Where in the protocol each blow
// lands is up to the scheduler.
#include <algorithm>
#include <csignal>
#include <cstring>
#include <iostream>
#include <set>
#include <thread>

#include "tests/chaos/board.hpp"
#include "tests/support/daemon.hpp"

namespace vrampool::chaos {
namespace {

using namespace test;

// The GPUs are far larger, so the driver would not stop a daemon that granted a byte twice.
constexpr Bytes capacity = 192_MiB;
constexpr uint64_t kills_per_audit = 100;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

std::string open_files(pid_t pid) {
  std::string list;
  for (const auto& link : std::filesystem::directory_iterator{text("/proc/{}/fd", pid)}) {
    std::error_code closed;
    list += text("\n  {}", std::filesystem::read_symlink(link, closed).native());
  }
  return list;
}

class Chaos {
 public:
  explicit Chaos(uint64_t seed)
      : dice_(seed),
        daemon_({.capacity = to_text(capacity),
                 .config = "idle_timeout = '2s'",
                 .machine = {.gpus = gpu_count},
                 .fd_store = true}),
        board_(map_board(daemon_.folder() / "board")) {
    note_pid(daemon_.process().pid());
    fds_at_rest_ = open_fds(daemon_.process().pid());
    load_anchors();
    for (size_t seat = 0; seat < client_count; ++seat) spawn(seat);
  }

  void run(uint64_t client_kills, uint64_t daemon_kills) {
    for (uint64_t kills = 1; kills <= client_kills; ++kills) {
      while (!dice_.one_in(3)) harass();
      // The youngest may still be joining.
      kill_client(dice_.one_in(8) ? latest_ : dice_.below(client_count));
      // The last is well before the end, so that the count of fds is of a daemon that has worked.
      while (daemon_kills_ * client_kills < kills * daemon_kills) kill_daemon();
      if (kills % kills_per_audit == 0 || kills == client_kills) {
        audit();
        std::cout << summary(kills) << '\n' << std::flush;
      }
    }
    finish();
  }

  std::string evidence() {
    const std::string log = daemon_.process().err();
    return "The end of the daemon's log:\n" + log.substr(log.size() - std::min(log.size(), 4000UL));
  }

 private:
  std::string summary(uint64_t kills) const {
    return text(
        "{} client kills, {} daemon kills, {} restarts, {} stops, {} audits; {} blocks and {} "
        "named segments checked, {} requests refused",
        kills, daemon_kills_, restarts_, stops_, audits_, board_.blocks_checked.load(),
        board_.segments_checked.load(), board_.refusals.load());
  }

  // ---- The segments that must outlast it all

  static std::string anchor_content(int gpu) {
    std::string content(4 * row_bytes, '\0');
    for (uint64_t at = 0; at < content.size(); at += sizeof(uint64_t)) {
      const uint64_t stamp = stamp_at(at, gpu);
      std::memcpy(&content[at], &stamp, sizeof stamp);
    }
    return content;
  }

  std::string segment_command(const Words& arguments) {
    const Outcome outcome = daemon_.cli(Words{"segment"} + arguments);
    require(outcome.exit_code == 0, outcome.err);
    return outcome.out;
  }

  void load_anchors() {
    for (int gpu = 0; gpu < gpu_count; ++gpu) {
      const std::string file = daemon_.folder().write("anchor", anchor_content(gpu));
      segment_command({"put", anchor_name(gpu), file, "--devices", std::to_string(gpu)});
    }
  }

  void check_and_remove_anchors() {
    for (int gpu = 0; gpu < gpu_count; ++gpu) {
      require(segment_command({"get", anchor_name(gpu), "-"}) == anchor_content(gpu),
              text("Segment {} has changed.", anchor_name(gpu)));
      segment_command({"rm", anchor_name(gpu)});
    }
  }

  // ---- Clients

  Words options_of_a_new_client() {
    const std::array waits{"0", "50ms", "1s", "30s"};
    Words options{text("VRAMPOOL_WAIT={}", waits.at(dice_.below(waits.size()))),
                  text("VRAMPOOL_PRIORITY={}", dice_.below(3))};
    const uint64_t gpu = dice_.below(gpu_count);
    const uint64_t other = (gpu + 1 + dice_.below(gpu_count - 1)) % gpu_count;
    const std::string one_gpu = text("CUDA_VISIBLE_DEVICES={}", gpu);
    const std::string two_gpus = text("{},{}", one_gpu, other);
    switch (dice_.below(12)) {
      case 0:
        return options + Words{one_gpu, "VRAMPOOL_PEAK=48m"};
      case 1:
        return options +
               Words{one_gpu, dice_.one_in(3) ? "VRAMPOOL_PEAK=auto" : "VRAMPOOL_PEAK=24m"};
      case 2:
        return options + Words{two_gpus, "VRAMPOOL_GUARANTEE=16m", "VRAMPOOL_COMMIT=lazy"};
      case 3:
        return options + Words{one_gpu, "VRAMPOOL_GUARANTEE=16m", "VRAMPOOL_COMMIT=eager"};
      case 4:
      case 5:
        // The ranks of a job have one wait.
        return {two_gpus, "VRAMPOOL_JOB=ranks", "VRAMPOOL_LIMIT=64m", "VRAMPOOL_WAIT=1s"};
      default:
        return options + Words{two_gpus};
    }
  }

  void spawn(size_t index) {
    Seat& seat = board_.seats.at(index);
    seat.catches_sigint = seat.must_leave = false;
    seat.leaked_fds = 0;
    for (Count& bytes : seat.held_bytes) bytes = 0;
    const Words command{program("chaos_client"), daemon_.folder() / "board", std::to_string(index),
                        std::to_string(dice_.seed())};
    note_pid(
        clients_[index].emplace(command, daemon_.environment() + options_of_a_new_client()).pid());
    stopped_.erase(index);
  }

  // The simulation knows processes by pid, and a long run uses pids again.
  void note_pid(pid_t pid) { ++uses_of_pid_[pid]; }

  void kill_client(size_t index) {
    check_alive();
    clients_[index]->kill();
    spawn(index);
    pause(20ms);
    latest_ = index;
  }

  void interrupt(size_t index) {
    if (board_.seats.at(index).catches_sigint) clients_[index]->signal(SIGINT);
  }

  void report_hang(const Process& client) const {
    require(false, text("Client {} hangs.\n{}", client.pid(), daemon_.status_json()));
  }

  void dismiss(size_t index) {
    Process& client = *clients_[index];
    board_.seats.at(index).must_leave = true;
    client.signal(SIGCONT);
    const bool left = wait_until([&] {
      interrupt(index);
      return !client.running();
    });
    if (!left) report_hang(client);
    const Outcome outcome = client.wait();
    require(outcome.exit_code == 0, text("Client {} left badly:\n{}", client.pid(), outcome.err));
    if (uses_of_pid_[client.pid()] == 1) daemon_.machine().check_for_leaks(client.pid());
  }

  void wake_all() {
    for (const size_t index : std::exchange(stopped_, {})) clients_[index]->signal(SIGCONT);
  }

  // ---- Blows

  void pause(Duration longest) {
    std::this_thread::sleep_for(Duration{dice_.below(longest.count())});
  }

  void harass() {
    const size_t index = dice_.below(client_count);
    const uint64_t roll = dice_.below(1000);
    if (roll < 250) {
      if (stopped_.insert(index).second) clients_[index]->freeze();
      ++stops_;
    } else if (roll < 330) {
      wake_all();
    } else if (roll < 600) {
      interrupt(index);
    } else if (roll < 630) {
      dismiss(index);
      spawn(index);
    } else if (roll < 650) {
      daemon_.process().freeze();
      pause(50ms);
      daemon_.process().signal(SIGCONT);
    } else if (roll < 660) {
      daemon_.process().signal(SIGHUP);
    } else if (roll < 665) {
      restart_daemon();
    } else {
      check_capacity();
    }
    pause(10ms);
  }

  void kill_daemon() {
    check_alive();
    daemon_.kill();
    ++daemon_kills_;
    pause(100ms);
    start_daemon();
  }

  void restart_daemon() {
    daemon_.process().signal(SIGTERM);
    require(daemon_.process().wait().exit_code == 0, "The daemon stopped badly.");
    ++restarts_;
    start_daemon();
  }

  void start_daemon() {
    daemon_.start();
    note_pid(daemon_.process().pid());
  }

  // ---- What must hold at all times

  void check_alive() {
    require(daemon_.process().running(), "The daemon has died.");
    for (std::optional<Process>& client : clients_) {
      if (client->running()) continue;
      const Outcome outcome = client->wait();
      require(false, text("Client {} ended with status {} and signal {}:\n{}", client->pid(),
                          outcome.exit_code, outcome.signal, outcome.err));
    }
  }

  Bytes in_driver(int gpu) { return Bytes{daemon_.machine().bytes_in_use(gpu)}; }

  void check_capacity() {
    const int gpu = static_cast<int>(dice_.below(gpu_count));
    if (in_driver(gpu) <= capacity) return;
    // The count takes time, so it can include a chunk and also the one that replaced it.
    daemon_.process().freeze();
    for (size_t index = 0; index < client_count; ++index) {
      if (!stopped_.contains(index)) clients_[index]->freeze();
    }
    require(wait_until([&] { return in_driver(gpu) <= capacity; }, 5s),
            text("GPU {} has {} in use, in a pool of {}.", gpu, in_driver(gpu), capacity));
    daemon_.process().signal(SIGCONT);
    for (size_t index = 0; index < client_count; ++index) {
      if (!stopped_.contains(index)) clients_[index]->signal(SIGCONT);
    }
  }

  // ---- What must hold at rest

  // Empty if the clients, the ledger and the driver agree.
  std::string disagreement() {
    const Snapshot pool = daemon_.status();
    for (int gpu = 0; gpu < gpu_count; ++gpu) {
      const DeviceSnapshot& device = pool.devices.at(gpu);
      Bytes by_clients;
      for (const Seat& seat : board_.seats) by_clients += Bytes{seat.held_bytes.at(gpu)};
      Bytes by_ledger = device.usage.held + device.named;
      for (const JobSnapshot& job : pool.jobs) {
        if (!job.options.contains("commit") || job.options.at("commit") != "eager") continue;
        for (const JobOnDeviceSnapshot& on_device : job.devices) {
          if (on_device.uuid == device.uuid)
            by_ledger += on_device.guarantee.beyond(on_device.usage.held);
        }
      }
      if (by_clients != device.usage.held || by_ledger != in_driver(gpu) || device.outside) {
        return text("On GPU {} the clients hold {}, the ledger has {}, and the driver {}.", gpu,
                    by_clients, by_ledger, in_driver(gpu));
      }
    }
    for (size_t index = 0; index < client_count; ++index) {
      if (const int64_t leaked = board_.seats.at(index).leaked_fds) {
        const pid_t pid = clients_[index]->pid();
        return text("Client {} has {} fds too many:{}", pid, leaked, open_files(pid));
      }
    }
    return {};
  }

  void audit() {
    wake_all();
    board_.audit = ++audits_;
    for (size_t index = 0; index < client_count; ++index) {
      const bool rests = wait_until([&] {
        check_alive();
        // The queue for turns has no time limit.
        for (size_t other = index; other < client_count; ++other) interrupt(other);
        return board_.seats.at(index).audited == audits_;
      });
      if (!rests) report_hang(*clients_[index]);
    }
    std::string problem;
    const bool agree = wait_until([&] { return (problem = disagreement()).empty(); });
    require(agree, problem + '\n' + daemon_.status_json());
    for (const std::string& violation : daemon_.machine().violations()) require(false, violation);
    board_.audit = 0;
  }

  void finish() {
    for (size_t index = 0; index < client_count; ++index) dismiss(index);
    check_and_remove_anchors();
    const auto fds = [&] { return open_fds(daemon_.process().pid()); };
    const bool closed = wait_until([&] { return fds() <= fds_at_rest_; });
    require(closed, text("The daemon has {} fds, and began with {}.", fds(), fds_at_rest_));
    require(
        wait_until([&] { return std::filesystem::is_empty(daemon_.socket() + ".state/leases"); }),
        "A lease is left.");
    while (uses_of_pid_[daemon_.process().pid()] > 1) restart_daemon();
    for (const std::string& problem : daemon_.finish()) require(false, problem);
    require(board_.blocks_checked > 0 && board_.segments_checked > 0, "Nothing was checked.");
  }

  Dice dice_;
  Daemon daemon_;
  Board& board_;
  std::array<std::optional<Process>, client_count> clients_;
  std::set<size_t> stopped_;
  std::map<pid_t, int> uses_of_pid_;
  size_t latest_ = 0;
  size_t fds_at_rest_ = 0;
  uint64_t daemon_kills_ = 0;
  uint64_t restarts_ = 0;
  uint64_t stops_ = 0;
  uint64_t audits_ = 0;
};

}  // namespace
}  // namespace vrampool::chaos

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: chaos SEED CLIENT_KILLS DAEMON_KILLS\n";
    return 2;
  }
  std::optional<vrampool::chaos::Chaos> chaos;
  try {
    chaos.emplace(std::stoull(argv[1])).run(std::stoull(argv[2]), std::stoull(argv[3]));
  } catch (const std::exception& failure) {
    std::cerr << "FAILED: " << failure.what() << '\n' << (chaos ? chaos->evidence() : "");
    return 1;
  }
  std::cout << "Nothing was lost.\n";
}
