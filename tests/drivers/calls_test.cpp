// The calls that we load, taken from the very tables that load them.
#include <cudaTypedefs.h>

#include <typeindex>

#include "device/cuda_driver.hpp"
#include "tests/drivers/fixture.hpp"

namespace vrampool::test {
namespace {

struct Use {
  std::string symbol;
  std::type_index signature;
};

// Two levels, so that cuda.h's macros add the version to the name.
#define QUOTE(name) #name
#define USE(name) {QUOTE(name), typeid(&::name)},

std::vector<Use> product_calls() { return {VRAMPOOL_DRIVER_CALLS(USE)}; }
std::vector<Use> newer_calls() { return {VRAMPOOL_NEWER_DRIVER_CALLS(USE)}; }

}  // namespace
}  // namespace vrampool::test

// The kit's table has the same name.
#undef VRAMPOOL_DRIVER_CALLS
#include "tests/gpu/support/driver.hpp"

namespace vrampool::test {
namespace {

std::vector<Use> kit_calls() { return {VRAMPOOL_DRIVER_CALLS(USE)}; }

// The type that NVIDIA declares for a call as of a version, on the legacy default stream.
std::optional<std::type_index> declared(std::string_view name, int version) {
  struct Typedef {
    std::string_view name;
    int since;
    std::string_view per_thread_suffix;
    const std::type_info* signature;
  };
  static constexpr Typedef typedefs[] = {
#define CUDA_CALL(name, since, suffix) \
  {#name, since, #suffix, &typeid(PFN_##name##_v##since##suffix)},
#include <cuda_typedefs.inc>
#undef CUDA_CALL
  };
  for (const Typedef& each : typedefs) {
    if (each.name == name && each.since == version && each.per_thread_suffix.empty()) {
      return *each.signature;
    }
  }
  return std::nullopt;
}

// The first CUDA version for which the driver hands out this symbol.
std::optional<int> first_version(const Libcuda& driver, const std::string& symbol) {
  for (int version = 0, last = driver.version(); version <= last; version += 10) {
    if (driver.look_up(name_of_symbol(symbol), version).symbol == symbol) return version;
  }
  return std::nullopt;
}

testing::AssertionResult is_sound(const Libcuda& driver, const Use& use,
                                  int needed_since = oldest_cuda) {
  auto failure = testing::AssertionFailure() << use.symbol;
  if (!driver.exports(use.symbol)) return failure << " is not exported";
  const auto since = first_version(driver, use.symbol);
  if (!since) return failure << " is not what cuGetProcAddress gives for any version";
  if (declared(name_of_symbol(use.symbol), *since) != use.signature) {
    return failure << " is called with another signature than that of version " << *since;
  }
  if (*since > needed_since) {
    return failure << " came with CUDA " << *since << ", so driver " << oldest_driver
                   << " lacks it";
  }
  return testing::AssertionSuccess();
}

using Calls = RealDriverTest;
ON_EACH_REAL_DRIVER(Calls);

TEST_P(Calls, OfTheProductExistWithOurSignatureSinceTheOldestDriver) {
  const Libcuda driver{path()};
  for (const Use& use : product_calls()) EXPECT_TRUE(is_sound(driver, use));
}

TEST_P(Calls, ThatTheProductCanDoWithoutExistSinceDriver555) {
  const Libcuda driver{path()};
  for (const Use& use : newer_calls()) EXPECT_TRUE(is_sound(driver, use, 12050));
}

TEST_P(Calls, OfTheKitExistWithOurSignatureSinceTheOldestDriver) {
  const Libcuda driver{path()};
  for (const Use& use : kit_calls()) EXPECT_TRUE(is_sound(driver, use));
}

TEST_P(Calls, ThatAreMisspeltMistypedOrTooNewAreFoundOut) {
  const Libcuda driver{path()};
  const auto verdict = [&](const Use& use) -> std::string {
    return is_sound(driver, use).message();
  };
  EXPECT_TRUE(mentions(verdict({"cuMemMap_v2", typeid(&cuMemMap)}), {"not exported"}));
  EXPECT_TRUE(mentions(verdict({"cuStreamGetCaptureInfo_v2", typeid(&cuStreamGetCaptureInfo)}),
                       {"another signature", "11030"}));
  EXPECT_TRUE(mentions(verdict({"cuStreamGetCaptureInfo_v3", typeid(&cuStreamGetCaptureInfo)}),
                       {"12030", "535 lacks"}));
  EXPECT_TRUE(mentions(verdict({"cuCtxRecordEvent", typeid(&cuCtxRecordEvent)}), {"12050"}));
}

}  // namespace
}  // namespace vrampool::test
