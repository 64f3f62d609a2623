// A CUDA program that knows nothing of vrampool. It prints a line after each stage, and waits for
// one.
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#define CHECK(call)                                                    \
  if (const cudaError_t result = (call)) {                             \
    std::fprintf(stderr, "%s failed with error %d.\n", #call, result); \
    std::exit(1);                                                      \
  }

__global__ void add_one(float* values) { values[threadIdx.x] += 1; }

namespace {

constexpr size_t mib = 1 << 20;
constexpr int launches = 2000;

void pause(const char* stage, double figure = 0) {
  std::printf("%s %f\n", stage, figure);
  std::fflush(stdout);
  std::getchar();
}

// By the preload's own tally, which begins when it is first asked.
double launches_seen() {
  const auto calls = reinterpret_cast<unsigned long (*)(const char*)>(
      dlsym(RTLD_DEFAULT, "vrampool_preload_calls"));
  return calls != nullptr ? calls("cuLaunchKernel") + calls("cuLaunchKernelEx") : 0;
}

double step_seconds(float* values) {
  const auto began = std::chrono::steady_clock::now();
  for (int launch = 0; launch < launches; ++launch) add_one<<<1, 256>>>(values);
  CHECK(cudaDeviceSynchronize());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

}  // namespace

int main() {
  float* values = nullptr;
  CHECK(cudaMalloc(&values, 2 * mib));
  CHECK(cudaMemset(values, 0, 2 * mib));
  double fastest = step_seconds(values);
  for (int step = 0; step < 30; ++step) fastest = fmin(fastest, step_seconds(values));
  pause("step", fastest);

  void* block = nullptr;
  size_t pitch = 0;
  for (int count = 0; count < 100; ++count) CHECK(cudaMalloc(&block, 3 * mib + 1));
  pause("linear");
  CHECK(cudaMallocPitch(&block, &pitch, 4000, 65536));
  pause("pitched");
  CHECK(cudaMallocAsync(&block, 250 * mib, nullptr));
  CHECK(cudaDeviceSynchronize());
  pause("stream-ordered");
  CHECK(cudaFreeAsync(block, nullptr));
  CHECK(cudaDeviceSynchronize());
  pause("released");

  const double before = launches_seen();
  step_seconds(values);
  pause("launches", (launches_seen() - before) / launches);
  float sum = 0;
  CHECK(cudaMemcpy(&sum, values, sizeof sum, cudaMemcpyDeviceToHost));
  pause("sum", sum);
  pause("refusal", cudaMalloc(&block, 2048 * mib));
}
