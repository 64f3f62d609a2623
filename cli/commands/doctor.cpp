// `vrampool doctor`: whether a job that was started here, as this user, would work.
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vrampool/vrampool.hpp>

#include "base/text.hpp"
#include "cli/commands/caveats.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/pool.hpp"
#include "cli/terminal/terminal.hpp"
#include "device/open_backend.hpp"
#include "ipc/identity.hpp"
#include "ipc/socket.hpp"

namespace vrampool::cli {
namespace {

// A note is something that only some jobs would run into.
enum class Verdict : uint8_t { ok, note, failed };

class Report {
 public:
  void add(Verdict verdict, std::string_view topic, std::string_view finding) {
    constexpr std::array words{"ok", "note", "FAILED"};
    const std::string head = text("{:<7}{:<13}", words[static_cast<size_t>(verdict)], topic);
    const std::string lines = printable_lines(finding, std::string(head.size(), ' '));
    if (printed_) printed_ = print(head + lines.substr(std::min(head.size(), lines.size())));
    failures_ += verdict == Verdict::failed ? 1 : 0;
  }

  Result<> outcome() const {
    if (!printed_ || failures_ == 0) return printed_;
    return error(Status::unsupported, "{} of the checks failed.", failures_);
  }

 private:
  Result<> printed_;
  int failures_ = 0;
};

std::optional<Snapshot> check_daemon(Report& report) {
  const std::string path = socket_path_from_environment();
  if (const auto socket = Socket::connect(path); !socket) {
    const char* const mount =
        is_in_container()
            ? "A container needs `-v /run/vrampool:/run/vrampool` to reach the host's. "
            : "";
    report.add(Verdict::failed, "socket",
               text("{}\n{}`vrampool run --standalone` needs no daemon, and no GPU.",
                    socket.error().message, mount));
    return std::nullopt;
  }
  report.add(Verdict::ok, "socket", text("This user may connect to {}.", path));

  const auto pool = fetch_status();
  if (!pool) {
    report.add(Verdict::failed, "daemon", pool.error().message);
    return std::nullopt;
  }
  report.add(Verdict::ok, "daemon",
             text("vrampoold {} on the {} backend.", pool->version, pool->backend));
  for (const DeviceSnapshot& device : pool->devices) {
    if (device.health == Health::ok) continue;
    report.add(Verdict::failed, "daemon",
               text("{} is {}: {}\nSee `nvidia-smi`, and the Xid lines of `dmesg`.", device.label(),
                    device.health, device.trouble));
  }
  return *pool;
}

void check_peers(Report& report, Backend& driver) {
  const int count = static_cast<int>(driver.devices().size());
  if (count < 2) return;
  std::string unlinked;
  for (int device = 0; device < count; ++device) {
    for (int owner = device + 1; owner < count; ++owner) {
      const auto linked = driver.can_access(device, owner);
      if (!linked || !*linked) unlinked += text(" {}-{}", device, owner);
    }
  }
  if (unlinked.empty()) return report.add(Verdict::ok, "peer links", "Every pair of GPUs has one.");
  report.add(Verdict::note, "peer links",
             text("None between these GPUs:{}.\nA job that uses both of a pair must copy through "
                  "the host. See `nvidia-smi topo -p2p r`.",
                  unlinked));
}

void check_gpus(Report& report, const std::optional<Snapshot>& pool) {
  if (pool && pool->backend == to_text(BackendKind::host)) {
    return report.add(Verdict::note, "driver",
                      "Not checked: the pool is of host memory. For GPUs, start the daemon with "
                      "the backend cuda.");
  }
  const auto opened = open_backend(BackendKind::cuda);
  if (!opened) {
    const bool lacks_vmm = opened.status() == Status::unsupported;
    return report.add(Verdict::failed, lacks_vmm ? "VMM" : "driver", opened.error().message);
  }
  Backend& driver = **opened;
  report.add(Verdict::ok, "driver", text("GPUs that it shows here: {}.", driver.devices().size()));
  for (const DeviceInfo& gpu : driver.devices()) {
    if (pool && std::ranges::count(pool->devices, gpu.uuid, &DeviceSnapshot::uuid) == 0) {
      report.add(Verdict::note, "driver",
                 text("{} is not in the pool. Add it to `devices` in the daemon's config, or hide "
                      "it with CUDA_VISIBLE_DEVICES.",
                      gpu.uuid));
    }
    report.add(Verdict::ok, "VMM",
               text("{} ({}) shares memory in units of {}.", gpu.uuid, gpu.name, gpu.granularity));
  }
  check_peers(report, driver);
}

void check_limits(Report& report) {
  // A grant brings max_message_fds at once, and the driver keeps dozens open for each GPU.
  constexpr rlim_t enough_fds = 256;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur >= enough_fds) {
    report.add(Verdict::ok, "limits", text("{} open files.", limit.rlim_cur));
  } else {
    report.add(Verdict::failed, "limits",
               text("Only {} open files, and a job needs {}. Raise it with `ulimit -n 1024`.",
                    limit.rlim_cur, enough_fds));
  }
  getrlimit(RLIMIT_AS, &limit);
  if (limit.rlim_cur != RLIM_INFINITY) {
    report.add(Verdict::note, "limits",
               text("Address space is limited to {}, and segments reserve far more than they use. "
                    "Lift it with `ulimit -v unlimited`.",
                    Bytes{limit.rlim_cur}));
  }
}

// A sandbox can pass every other check and still be unable to import a chunk.
void check_grant(Report& report) {
  constexpr Bytes block = 1_MiB;
  try {
    const std::string job = text("doctor-{}", getpid());
    const Client client{{"job", job.c_str()}, {"wait", "0s"}};
    size_t room = 0;
    size_t total = 0;
    check(vrampool_get_room(client.get(), 0, &room, &total));
    if (Bytes{room} < block) {
      return report.add(Verdict::note, "grant",
                        "Not checked: device 0 has no room. See `vrampool status`.");
    }
    client.allocate(0, block.count());
    report.add(Verdict::ok, "grant", "A chunk of device 0 was granted and mapped.");
  } catch (const Exception& failure) {
    const bool only_full = failure.status() == VRAMPOOL_ERROR_OUT_OF_MEMORY;
    report.add(only_full ? Verdict::note : Verdict::failed, "grant", failure.what());
  }
}

// Does what a trainer would, so it also compiles the adapter if that is needed.
void check_torch(Report& report, bool has_daemon) {
  constexpr int no_python = 127;
  constexpr int only_a_note = 3;
  constexpr const char* command = R"(python3 2>&1 -c '
import importlib.util, sys
del sys.path[0]
def note(text):
    print(text)
    sys.exit(3)
pip = f"{sys.executable} -m pip install"
if not importlib.util.find_spec("torch"):
    note(f"{sys.executable} has no torch. For PyTorch jobs, run `{pip} torch`.")
if sys.version_info < (3, 10):
    note(f"{sys.executable} is older than 3.10. Use a newer Python, or `vrampool run --preload`.")
if not importlib.util.find_spec("vrampool"):
    sys.exit(f"{sys.executable} has PyTorch and no vrampool. Run `{pip} vrampool-*.whl`.")
try:
    import torch, vrampool.torch
    from vrampool.torch import _adapters
    if _adapters.minor_of(torch.__version__) < _adapters.OLDEST_TORCH:
        note(f"PyTorch {torch.__version__} has no adapter, so its memory is only counted, and its "
             f"cache is not shared. Run `{pip} --upgrade torch`.")
    if sys.argv[1:]:
        vrampool.torch.enable()
    else:
        _adapters.load_adapter(torch, "cuda" if torch.version.cuda else "host")
except Exception as failure:
    sys.exit(str(failure))
print(f"The adapter loads into PyTorch {torch.__version__} of {sys.executable}.")')";

  FILE* python = popen(text("{}{}", command, has_daemon ? " join" : "").c_str(), "re");
  if (python == nullptr) {
    return report.add(Verdict::failed, "torch", os_error(errno, "Cannot run Python").message);
  }
  std::string output;
  for (int byte = 0; (byte = std::fgetc(python)) != EOF;) output += static_cast<char>(byte);
  const int status = pclose(python);
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  if (code == no_python) {
    report.add(Verdict::note, "torch", "Not checked: there is no python3 on the PATH.");
  } else if (code == only_a_note) {
    report.add(Verdict::note, "torch", output);
  } else {
    report.add(code == 0 ? Verdict::ok : Verdict::failed, "torch",
               code == -1 ? output + "Python crashed while it loaded PyTorch." : output);
  }
}

}  // namespace

Result<> doctor() {
  Report report;
  const std::optional<Snapshot> pool = check_daemon(report);
  check_gpus(report, pool);
  for (const auto& [topic, finding] : find_caveats(pool)) report.add(Verdict::note, topic, finding);
  check_limits(report);
  if (pool) check_grant(report);
  check_torch(report, pool.has_value());
  return report.outcome();
}

}  // namespace vrampool::cli
