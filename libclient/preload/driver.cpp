#include "libclient/preload/driver.hpp"

#include <link.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <span>

#include "libclient/preload/loader.hpp"
#include "libclient/preload/switchboard.hpp"

namespace vrampool::preload {
namespace {

// cuda.h would declare the names that the stubs define.
enum class CUresult : int { success = 0, shared_object_init_failed = 303, not_found = 500 };

constexpr const char* driver_name = "libcuda.so.1";

constinit std::atomic<bool> is_bound;
constinit std::atomic<bool> has_started;

void hook(const char* symbol, void* function) {
  if (const std::optional<Entry> entry = entry_named(symbol)) preload_hooks[*entry] = function;
}

bool& thread_flag() {
  [[gnu::tls_model("initial-exec")]] static thread_local bool flag = false;
  return flag;
}

void load_counter() {
  Dl_info self{};
  dladdr(names, &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  char path[PATH_MAX];
  std::snprintf(path, sizeof path, "%.*slibvrampool-counter.so",
                slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0,
                self.dli_fname);
  void* counter = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void* attach = counter != nullptr ? libcs_dlsym()(counter, "vrampool_counter_attach") : nullptr;
  if (attach != nullptr) {
    reinterpret_cast<decltype(&vrampool_counter_attach)>(attach)(
        {hook, &preload_stirred, thread_flag});
  } else {
    std::fprintf(
        stderr, "vrampool: this process's GPU memory is not counted: %s. Install vrampool again.\n",
        dlerror());
  }
}

CUresult init(CUresult (*real)(unsigned), unsigned flags);

// By the function that the driver gave and not by the name, so versions and per-thread variants
// come out right. The first version has no `status`, and ignores the register.
CUresult get_proc_address(CUresult (*real)(const char*, void**, int, uint64_t, void*),
                          const char* name, void** function, int version, uint64_t flags,
                          void* status) {
  const CUresult result = real(name, function, version, flags, status);
  if (result == CUresult::success && function != nullptr) *function = wrap(*function);
  return result;
}

void hook_own() {
  hook("cuInit", reinterpret_cast<void*>(init));
  hook("cuGetProcAddress", reinterpret_cast<void*>(get_proc_address));
  hook("cuGetProcAddress_v2", reinterpret_cast<void*>(get_proc_address));
}

// False if there is no driver. From then on it is never unloaded from under the wrappers.
bool bind(int mode) {
  if (is_bound) return true;
  void* driver = dlopen(driver_name, RTLD_LAZY | RTLD_LOCAL | mode);
  if (driver != nullptr) {
    for (Entry entry = 0; entry < entry_count; ++entry)
      preload_real[entry] = libcs_dlsym()(driver, names[entry]);
    hook_own();
    is_bound = true;
  }
  // The program must not find an error of ours.
  dlerror();
  return driver != nullptr;
}

// Unlike dladdr, this does not take the lock that a library's constructor runs under.
bool is_in_driver(const void* function) {
  struct Search {
    uintptr_t addresses[2];
    bool found = false;
  } search{{reinterpret_cast<uintptr_t>(function),
            reinterpret_cast<uintptr_t>(preload_real[*entry_named("cuInit")].load())}};
  const auto visit = [](dl_phdr_info* object, size_t, void* context) {
    Search& own = *static_cast<Search*>(context);
    for (const auto& segment : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
      const auto has = [&](uintptr_t address) {
        return address - object->dlpi_addr - segment.p_vaddr < segment.p_memsz;
      };
      own.found |= segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0 &&
                   has(own.addresses[0]) && has(own.addresses[1]);
    }
    return 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

void* next_after_export(Entry entry) {
  void* next = after_us(names[entry]);
  dlerror();
  return next;
}

// Null if nothing has the function yet.
void* link(Entry entry) {
  void* next = next_after_export(entry);
  if (next == nullptr) next = preload_real[entry];
  if (next != nullptr) preload_linked[entry] = next;
  return next;
}

CUresult init(CUresult (*real)(unsigned), unsigned flags) {
  const CUresult result = real(flags);
  if (result != CUresult::success || has_started) return result;
  // Later calls may come from a thread that the holder of the loader's lock waits for.
  bind(RTLD_NOLOAD);
  for (Entry entry = 0; entry < entry_count; ++entry) link(entry);
  load_counter();
  has_started = true;
  return result;
}

}  // namespace

void* wrap(void* function) {
  if (function == nullptr || !bind(RTLD_NOLOAD)) return function;
  for (Entry entry = 0; entry < entry_count; ++entry) {
    if (preload_real[entry].load(std::memory_order_relaxed) == function) return wrapper_of(entry);
  }
  if (!is_in_driver(function)) return function;
  for (Entry spare = entry_count; spare < stub_count; ++spare) {
    void* found = nullptr;
    if (preload_real[spare].compare_exchange_strong(found, function) || found == function) {
      return wrapper_of(spare);
    }
  }
  note_escape(nullptr);
  return function;
}

bool exists(Entry entry) {
  return next_after_export(entry) != nullptr ||
         (bind(RTLD_NOLOAD) && preload_real[entry] != nullptr);
}

// What a plugin links to is in no scope that we can search. And a library may have a function of
// this name that would have loaded the driver, as TensorFlow's do.
void* preload_link(Entry entry) {
  hook_own();
  if (void* next = link(entry)) return next;
  if (!bind(0)) return reinterpret_cast<void*>(+[] { return CUresult::shared_object_init_failed; });
  void* loaded = link(entry);
  return loaded != nullptr ? loaded : reinterpret_cast<void*>(+[] { return CUresult::not_found; });
}

}  // namespace vrampool::preload

// For the library, whose own calls are not the program's. Its cuInit may be the only one, though.
extern "C" [[gnu::visibility("default")]] void* vrampool_preload_unwrap(void* function) {
  using namespace vrampool::preload;
  const std::optional<Entry> entry = entry_of_wrapper(function);
  return entry && entry != entry_named("cuInit") ? preload_real[*entry].load() : function;
}
