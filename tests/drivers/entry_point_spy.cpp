// Usage: entry_point_spy LIBRARY FUNCTION
//
// Calls that function of one of NVIDIA's libraries, and notes every entry point that the library is
// given. Then it calls each with the driver's code unmapped, to see where the call arrives. It
// prints a line for each: "ok", or what is wrong.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

namespace {

using Dlsym = void* (*)(void*, const char*);
using GetProcAddress = decltype(&cuGetProcAddress);

struct Given {
  std::string request;
  void* function;
  // What the driver itself has for that request.
  void* truth;
};

std::vector<Given> given;
GetProcAddress preloads_look_up = nullptr;
GetProcAddress drivers_look_up = nullptr;

Dlsym libcs() { return reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5")); }
Dlsym preloads() { return reinterpret_cast<Dlsym>(libcs()(RTLD_NEXT, "dlsym")); }

CUresult look_up(const char* name, void** function, int version, cuuint64_t flags,
                 CUdriverProcAddressQueryResult* status) {
  const CUresult result = preloads_look_up(name, function, version, flags, status);
  void* truth = nullptr;
  if (drivers_look_up(name, &truth, version, flags, nullptr) != CUDA_SUCCESS) return result;
  given.push_back({std::string{name} + " of " + std::to_string(version) + " with flags " +
                       std::to_string(flags),
                   *function, truth});
  if (truth == reinterpret_cast<void*>(drivers_look_up))
    *function = reinterpret_cast<void*>(look_up);
  return result;
}

[[gnu::noinline]] void* note(void* handle, const char* name) {
  void* truth = libcs()(handle, name);
  void* function = preloads()(handle, name);
  Dl_info place{};
  if (truth == nullptr || dladdr(truth, &place) == 0 ||
      std::strstr(place.dli_fname, "libcuda.so") == nullptr)
    return function;
  given.push_back({std::string{name} + " by dlsym", function, truth});
  if (std::strcmp(name, "cuGetProcAddress_v2") != 0) return function;
  preloads_look_up = reinterpret_cast<GetProcAddress>(function);
  drivers_look_up = reinterpret_cast<GetProcAddress>(truth);
  return reinterpret_cast<void*>(look_up);
}

void unmap_drivers_code() {
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void*) {
        if (std::strstr(library->dlpi_name, "libcuda.so") == nullptr) return 0;
        for (int index = 0; index < library->dlpi_phnum; ++index) {
          const ElfW(Phdr)& part = library->dlpi_phdr[index];
          if (part.p_type != PT_LOAD || (part.p_flags & PF_X) == 0) continue;
          const uintptr_t start = library->dlpi_addr + part.p_vaddr;
          mprotect(reinterpret_cast<void*>(start & ~4095UL), part.p_memsz + start % 4096,
                   PROT_READ);
        }
        return 0;
      },
      nullptr);
}

sigjmp_buf back;
void* volatile arrival;

void* where_it_arrives(void* function) {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int, siginfo_t* fault, void*) {
    arrival = fault->si_addr;
    siglongjmp(back, 1);
  };
  sigaction(SIGSEGV, &action, nullptr);
  arrival = nullptr;
  if (sigsetjmp(back, 1) == 0) reinterpret_cast<void (*)()>(function)();
  return arrival;
}

const char* verdict(const Given& each) {
  if (each.truth == nullptr) return each.function == nullptr ? "ok, none" : "INVENTED";
  if (each.function == nullptr) return "HIDDEN";
  if (each.function == each.truth) return "UNWRAPPED";
  return where_it_arrives(each.function) == each.truth ? "ok" : "ASTRAY";
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void* dlsym(void* handle, const char* name) noexcept {
  const bool is_a_call = name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
  return (is_a_call && handle != RTLD_NEXT && handle != RTLD_DEFAULT ? note : preloads())(handle,
                                                                                          name);
}

int main(int /*count*/, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_NOW);
  if (library == nullptr) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  // Each takes a place for its result, and NCCL's a count of GPUs too.
  void* result[32]{};
  reinterpret_cast<int (*)(void*, int, void*)>(libcs()(library, arguments[2]))(result, 1, nullptr);
  unmap_drivers_code();
  for (const Given& each : given) std::printf("%s: %s\n", verdict(each), each.request.c_str());
  std::fflush(stdout);
  _Exit(0);
}
