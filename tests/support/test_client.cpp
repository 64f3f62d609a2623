// A client that obeys commands on standard input, one a line, and closes at its end.
// Each answer is a line, "STATUS TEXT", in which a carriage return stands for a newline.
//
//   become UID             before connecting
//   option KEY VALUE
//   context DEVICE         makes the CUDA context, before or after connecting
//   connect                -> the job's name
//   malloc BYTES DEVICE    -> the address. The block is stamped.
//   free ADDRESS           checks the stamps first
//   spare ADDRESS          frees it if the pool refuses a block
//   check                  the stamps of every live block
//   step
//   trim DEVICE
//   room DEVICE            -> free and total bytes
//   held DEVICE            -> bytes, by the library's count
//   getenv NAME            -> the value, or nothing
//   catch-sigint           as Python does, so that SIGINT ends a wait and not the process
//   fork                   -> the pid of a child that does nothing until standard input closes
//   segment ...            see segment_commands.hpp
//   close
#include <grp.h>
#include <poll.h>
#include <vrampool/vrampool.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <sstream>
#include <vector>

#include "base/text.hpp"
#include "cli/commands/verifier.hpp"
#include "device/open_backend.hpp"
#include "tests/support/segment_commands.hpp"

namespace vrampool::test {
namespace {

Result<> checked(vrampool_status status) {
  return status == VRAMPOOL_OK ? Result<>{}
                               : Error{static_cast<Status>(status), vrampool_last_error()};
}

template <class T>
T next(std::istream& words) {
  T value{};
  words >> value;
  return value;
}

class Interpreter {
 public:
  Interpreter() = default;
  Interpreter(const Interpreter&) = delete;
  ~Interpreter() {
    vrampool_close(client_);
    vrampool_options_destroy(options_);
  }

  Result<std::string> obey(const std::string& line) {
    std::istringstream words{line};
    const auto command = next<std::string>(words);
    if (options_ == nullptr) TRY(checked(vrampool_options_create(&options_)));
    if (command == "connect") return connect();
    if (command == "malloc") return allocate(words);
    if (command == "room" || command == "held") return figure(command, next<int>(words));
    if (command == "fork") return fork_idler();
    if (command == "getenv") return variable(next<std::string>(words));
    if (command == "segment") return segments_.obey(client_, words);
    TRY(act(command, words));
    return std::string{};
  }

 private:
  Result<> act(const std::string& command, std::istream& words) {
    if (command == "option") {
      const auto key = next<std::string>(words);
      std::string value;
      std::getline(words, value);
      return checked(vrampool_options_set(options_, key.c_str(), std::string{trim(value)}.c_str()));
    }
    if (command == "free") return free(next<Address>(words));
    if (command == "spare") return spare(next<Address>(words));
    if (command == "context") {
      TRY_VALUE(backend, open_backend(BackendKind::cuda, Calls::of_program));
      return context_owners_.emplace_back(std::move(backend))->make_context(next<int>(words));
    }
    if (command == "step") return checked(vrampool_step(client_));
    if (command == "trim") return checked(vrampool_trim(client_, next<int>(words)));
    if (command == "check") {
      for (const cli::Verifier& verifier : verifiers_) TRY(verifier.check_all());
    } else if (command == "close") {
      verifiers_.clear();
      vrampool_close(std::exchange(client_, nullptr));
    } else if (command == "catch-sigint") {
      // TSan's signal() drops SA_RESTART, and a late SIGINT would then end standard input.
      struct sigaction action {};
      action.sa_handler = [](int) {};
      action.sa_flags = SA_RESTART;
      sigaction(SIGINT, &action, nullptr);
    } else if (command == "become") {
      const auto id = next<uid_t>(words);
      if (setgroups(0, nullptr) != 0 || setgid(id) != 0 || setuid(id) != 0) {
        return os_error(errno, "Cannot become another user");
      }
    } else {
      return error(Status::invalid_argument, "There is no command {}.", quote(command));
    }
    return {};
  }

  Result<> free(Address block) {
    for (cli::Verifier& verifier : verifiers_) TRY(verifier.check(block));
    return checked(vrampool_free(client_, reinterpret_cast<void*>(block)));
  }

  Result<> spare(Address block) {
    spare_ = block;
    const auto free_spare = [](void* context, int) -> int {
      auto& self = *static_cast<Interpreter*>(context);
      return self.spare_ != 0 && self.free(std::exchange(self.spare_, 0)) ? 1 : 0;
    };
    return checked(vrampool_set_oom_handler(client_, free_spare, this));
  }

  Result<std::string> connect() {
    TRY(checked(vrampool_connect(options_, &client_)));
    TRY_VALUE(kind, parse_backend(vrampool_backend(client_)));
    TRY_VALUE(backend, open_backend(kind, Calls::of_program));
    backend_ = std::move(backend);
    for (int device = 0; device < vrampool_device_count(client_); ++device) {
      verifiers_.emplace_back(*backend_, device);
    }
    return std::string{vrampool_job_name(client_)};
  }

  Result<std::string> allocate(std::istream& words) {
    const Bytes size{next<uint64_t>(words)};
    const auto device = next<int>(words);
    void* block = nullptr;
    TRY(checked(vrampool_malloc(client_, device, size.count(), nullptr, &block)));
    TRY(verifiers_.at(device).stamp(reinterpret_cast<Address>(block), size));
    return std::to_string(reinterpret_cast<Address>(block));
  }

  Result<std::string> figure(const std::string& name, int device) {
    if (name == "held") {
      vrampool_stats stats{.size = sizeof stats};
      TRY(checked(vrampool_get_stats(client_, device, &stats)));
      return std::to_string(stats.held_bytes);
    }
    size_t free = 0;
    size_t total = 0;
    TRY(checked(vrampool_get_room(client_, device, &free, &total)));
    return text("{} {}", free, total);
  }

  static std::string variable(const std::string& name) {
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? value : "";
  }

  static Result<std::string> fork_idler() {
    const pid_t child = fork();
    if (child < 0) return os_error(errno, "Cannot fork");
    if (child > 0) return std::to_string(child);
    pollfd input{STDIN_FILENO, POLLRDHUP};
    poll(&input, 1, -1);
    _exit(0);
  }

  vrampool_options* options_ = nullptr;
  vrampool_client* client_ = nullptr;
  std::unique_ptr<Backend> backend_;
  std::vector<std::unique_ptr<Backend>> context_owners_;
  std::vector<cli::Verifier> verifiers_;
  Address spare_ = 0;
  SegmentCommands segments_;
};

}  // namespace
}  // namespace vrampool::test

int main() {
  vrampool::test::Interpreter interpreter;
  for (std::string line; std::getline(std::cin, line);) {
    const auto result = interpreter.obey(line);
    std::string answer = result ? *result : result.error().message;
    std::replace(answer.begin(), answer.end(), '\n', '\r');
    std::cout << static_cast<int>(result.status()) << ' ' << answer << '\n' << std::flush;
  }
}
