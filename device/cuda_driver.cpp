#include "device/cuda_driver.hpp"

#include <dlfcn.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdlib>

#include "base/text.hpp"
#include "base/unique_fd.hpp"

// Null in a process without the preload. Releases of the two may be mixed, so it never changes.
extern "C" [[gnu::weak, gnu::visibility("default")]] void* vrampool_preload_unwrap(void* function);

namespace vrampool {
namespace {

std::string remedy_for_init(CUresult code) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool of_devices = code == CUDA_ERROR_NO_DEVICE || code == CUDA_ERROR_INVALID_DEVICE;
  if (of_devices && visible != nullptr) {
    return text("CUDA_VISIBLE_DEVICES is {}. Unset it, or name GPUs of `nvidia-smi -L`, each once.",
                quote(visible));
  }
  switch (code) {
    case CUDA_ERROR_NO_DEVICE:
      return "The driver's library loads but finds no GPU. Check that `nvidia-smi` lists one, and "
             "that a container or a service is given it.";
    case CUDA_ERROR_STUB_LIBRARY:
      return "This libcuda.so.1 is the toolkit's stub. Take its `stubs` folder out of "
             "LD_LIBRARY_PATH.";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "libcuda.so.1 and the kernel's driver are of different versions. After an upgrade, "
             "reboot. In a container, remove the image's own libcuda.so.1.";
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return "This GPU cannot use the libcuda.so.1 of a cuda-compat package. Remove that package.";
    case CUDA_ERROR_SYSTEM_NOT_READY:
      return "On a machine with NVSwitch, check `systemctl status nvidia-fabricmanager`.";
    case CUDA_ERROR_NOT_INITIALIZED:
      return "If this process was forked after its parent had started CUDA, spawn it instead. "
             "Otherwise check that `nvidia-smi` works.";
    default:
      return "Check that `nvidia-smi` works, and see the NVRM lines of `dmesg`.";
  }
}

}  // namespace

void* CudaDriver::find(const char* symbol) const {
  void* function = dlsym(library, symbol);
  if (calls == Calls::of_program || vrampool_preload_unwrap == nullptr) return function;
  return vrampool_preload_unwrap(function);
}

Result<CudaDriver> CudaDriver::open(Calls calls) {
  CudaDriver driver{.library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE),
                    .calls = calls};
  if (driver.library == nullptr) {
    return error(Status::driver,
                 "Cannot load the NVIDIA driver ({}). Install it, as with `apt install "
                 "nvidia-driver` or `ubuntu-drivers install`. A container needs `--gpus all`.",
                 dlerror());
  }
#define VRAMPOOL_TRY(name) (void)driver.require(driver.name, VRAMPOOL_SYMBOL(name));
  VRAMPOOL_NEWER_DRIVER_CALLS(VRAMPOOL_TRY)
  VRAMPOOL_DRIVER_CALLS(VRAMPOOL_REQUIRE)
  const CUresult code = driver.cuInit(0);
  if (auto started = driver.check(code, "cuInit"); !started) {
    return error(Status::driver, "{} {}", started.error().message, remedy_for_init(code));
  }
  return driver;
}

Result<> CudaDriver::check(CUresult code, std::string_view call) const {
  if (code == CUDA_SUCCESS) [[likely]] {
    return {};
  }
  const char* name = nullptr;
  cuGetErrorName(code, &name);
  // The driver has no code of its own for this, and may even report it as a lack of memory.
  if (!UniqueFd{::open("/", O_PATH | O_CLOEXEC)} && errno == EMFILE) {
    return os_error(EMFILE, text("{} failed", call));
  }
  return error(code == CUDA_ERROR_OUT_OF_MEMORY ? Status::out_of_memory : Status::driver,
               "{} failed with {} ({}).", call, name != nullptr ? name : "an unknown error",
               static_cast<int>(code));
}

}  // namespace vrampool
