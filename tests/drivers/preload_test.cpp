// The preload against NVIDIA's own driver, and the libraries that ask it for entry points.
#include <glob.h>

#include <regex>
#include <set>

#include "libclient/preload/stubs.hpp"
#include "libclient/preload/switchboard.hpp"
#include "tests/drivers/fixture.hpp"

namespace vrampool::test {
namespace {

class Preload : public RealDriverTest {
 protected:
  static std::set<std::string> exported_calls() {
    std::istringstream words{Process{{NM, "--dynamic", "--defined-only", path()}}.wait().out};
    std::set<std::string> calls;
    for (std::string word; words >> word;) {
      if (word.size() > 2 && word.starts_with("cu") && std::isupper(word[2]) != 0)
        calls.insert(word);
    }
    return calls;
  }
};
ON_EACH_REAL_DRIVER(Preload);

std::set<std::string> hooked_calls() {
  static std::set<std::string> hooked;
  void* counter = dlopen(COUNTER, RTLD_NOW);
  reinterpret_cast<decltype(&vrampool_counter_attach)>(dlsym(counter, "vrampool_counter_attach"))(
      {[](const char* symbol, void*) { hooked.insert(symbol); }});
  return hooked;
}

TEST_P(Preload, HasEveryFunctionThatTheDriverExports) {
  const std::set<std::string> table(std::begin(preload::names), std::end(preload::names));
  const std::set<std::string> calls = exported_calls();
  EXPECT_GT(calls.size(), 600);
  for (const std::string& call : calls)
    EXPECT_TRUE(table.contains(call)) << call << " is not in entry_points.inc";
  for (const std::string& call : hooked_calls()) EXPECT_TRUE(table.contains(call)) << call;
}

TEST_P(Preload, CountsEveryCallThatMayAllocateOrFreeUnlessItIsKnownNotTo) {
  const std::regex suspect{".*(Alloc|Create|Free|Destroy|Release|Reset|Reserve|Trim|Retain).*"};
  const std::regex harmless{
      // 32-bit pointers, which no context of today's takes.
      "cu(MemAlloc|MemAllocPitch|MemFree|ArrayCreate|Array3DCreate|CtxCreate)|"
      // Host memory, addresses alone, or another's memory.
      "cuMem(AllocHost|HostAlloc|FreeHost|Address).*|cuMulticastCreate|cuDestroyExternal.*|cuEGL.*|"
      // The memory of graphs is read every second.
      "cuGraph.*|cuDeviceGraphMemTrim|"
      // Questions.
      "cuMemGetAllocation.*|"
      // Small objects, and other kinds of context. They are measured as memory outside the pool.
      "cu(Event|Stream|Link|Tex|Surf|UserObject|GreenCtx|GLCtx|VDPAUCtx).*|"
      "cuCtxResetPersistingL2Cache"};
  const std::set<std::string> hooked = hooked_calls();
  size_t suspects = 0;
  for (const std::string& call : exported_calls()) {
    if (!std::regex_match(call, suspect) || std::regex_match(call, harmless)) continue;
    ++suspects;
    EXPECT_TRUE(hooked.contains(call)) << call << " has no hook, and no reason to have none";
  }
  EXPECT_GT(suspects, 25);
}

TEST_P(Preload, GivesNvidiasLibrariesTheWrapperOfTheVeryFunctionThatTheDriverGave) {
  for (const auto& [library, function] : {std::pair{"libcudart.so.1?", "cudaGetDeviceCount"},
                                          {"libcublas.so.1?", "cublasCreate_v2"},
                                          {"libcudnn.so.9", "cudnnCreate"},
                                          {"libnccl.so.2", "ncclCommInitAll"}}) {
    glob_t found{};
    glob(text("{}/lib/python3*/site-packages/nvidia/*/lib/{}", VENV, library).c_str(), 0, nullptr,
         &found);
    const std::string file = found.gl_pathc != 0 ? found.gl_pathv[0] : "";
    globfree(&found);
    if (file.empty()) GTEST_SKIP() << library << " comes with PyTorch: run `make venv`.";

    const Outcome outcome = Process{{program("entry_point_spy"), file, function},
                                    {"LD_PRELOAD=" PRELOAD, "LD_LIBRARY_PATH=" + folder()}}
                                .wait();
    ASSERT_TRUE(exits(outcome, 0));
    std::istringstream lines{outcome.out};
    size_t wrapped = 0;
    for (std::string line; std::getline(lines, line);) {
      EXPECT_TRUE(line.starts_with("ok")) << library << ": " << line;
      wrapped += line.starts_with("ok:") ? 1 : 0;
    }
    std::cout << library << " got " << wrapped << " wrappers\n";
    EXPECT_GT(wrapped, 400) << library;
  }
}

}  // namespace
}  // namespace vrampool::test
