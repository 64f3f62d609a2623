// Calls future_driver in each way. A first call by a link takes another path than a second.
#include <dlfcn.h>

#include <cstdio>

#include "future_driver.hpp"

namespace {

template <class Function>
Function* found(Function* linked, const char* symbol, int way) {
  return way < 2 ? linked
                 : reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol));
}

}  // namespace

int main() {
  for (int way = 0; way < 3; ++way) {
    const auto word = [](size_t value) { return reinterpret_cast<void**>(value); };
    std::printf("%d\n", found(cuLaunchKernel, "cuLaunchKernel", way)(
                            reinterpret_cast<CUfunction>(1), 2, 3, 4, 5, 6, 7, 8,
                            reinterpret_cast<CUstream>(9), word(10), word(11)));
    found(cuTexRefSetMipmapLevelClamp, "cuTexRefSetMipmapLevelClamp", way)(nullptr, 0.5F, 2.25F);
    found(cuIpcOpenMemHandle, "cuIpcOpenMemHandle_v2", way)(
        nullptr, {"a handle that is passed on the stack"}, 3);
    std::printf("%d\n", found(cuCallOfTheFuture, "cuCallOfTheFuture", way)(42));

    void* future = nullptr;
    auto status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    found(cuGetProcAddress, "cuGetProcAddress_v2", way)("cuCallOfTheFuture", &future, 99000, 0,
                                                        &status);
    std::printf("%d %d\n", status, reinterpret_cast<decltype(&cuCallOfTheFuture)>(future)(43));
  }
}
