// What the library does for the adapters.
#include <vrampool/internal.h>

#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

class AdapterCalls : public InProcessTest {
 protected:
  using Notes = std::vector<std::pair<int, size_t>>;

  static void note(void* notes, int device, size_t bytes) {
    static_cast<Notes*>(notes)->emplace_back(device, bytes);
  }

  void* allocate_marked(size_t bytes, int device = 0) {
    void* block = vrampool_internal_try_malloc(raw(), device, bytes, nullptr, note, &notes_);
    if (block != nullptr) return block;
    check(vrampool_internal_malloc(raw(), 0, device, bytes, nullptr, most_held_, &block, note,
                                   &notes_));
    return block;
  }

  bool try_free(void* block) {
    return vrampool_internal_try_free(raw(), block, note, &notes_) == VRAMPOOL_OK;
  }

  vrampool_internal_block find(void* block) {
    vrampool_internal_block found{};
    check(vrampool_internal_find(raw(), block, &found));
    return found;
  }

  Notes notes_;
  size_t most_held_ = SIZE_MAX;
};

TEST_F(AdapterCalls, MarkAndNoteEachBlockOnceWhetherTheHeapGrowsOrNot) {
  join();
  void* cold = allocate_marked(1000);
  void* warm = allocate_marked(2000);
  EXPECT_EQ(find(cold).marked, 1);
  EXPECT_TRUE(try_free(cold));
  EXPECT_TRUE(try_free(warm));
  EXPECT_FALSE(try_free(warm));
  EXPECT_EQ(find(warm).bytes, 0);
  EXPECT_EQ(notes_, (Notes{{0, 1000}, {0, 2000}, {0, 1000}, {0, 2000}}));
}

TEST_F(AdapterCalls, FindTheBlockOfOtherCodeAndDoNotFreeIt) {
  join();
  void* stale = allocate_marked(1000);
  ASSERT_TRUE(try_free(stale));
  ASSERT_EQ(allocate(Bytes{900}), stale);
  EXPECT_FALSE(try_free(stale));
  EXPECT_EQ(find(stale).bytes, 900);
  EXPECT_EQ(find(stale).marked, 0);
  EXPECT_EQ(notes_.size(), 2);
}

TEST_F(AdapterCalls, GrowTheHeapNoFurtherThanTheCallerSaysAndAskNobodyPastThat) {
  const Daemon& daemon = join();
  most_held_ = (100_MiB).count();
  EXPECT_NE(allocate_marked((60_MiB).count()), nullptr);
  EXPECT_EQ(allocate_marked((42_MiB).count()), nullptr);
  EXPECT_EQ(allocate_marked(SIZE_MAX), nullptr);
  EXPECT_NE(allocate_marked((40_MiB).count()), nullptr);
  EXPECT_EQ(notes_.size(), 2);
  EXPECT_TRUE(daemon.failures().empty());
}

TEST_F(AdapterCalls, ServeOneDeviceWhileAnotherIsLocked) {
  NEEDS_SIMULATION("promise two GPUs");
  join();
  release(allocate(4_KiB, nullptr, 1));
  auto work = [&] { EXPECT_TRUE(try_free(allocate_marked(1000, 1))); };
  const auto call = [](void* body, int, size_t) { (*static_cast<decltype(work)*>(body))(); };
  check(vrampool_internal_locked(raw(), 0, call, &work));
  EXPECT_EQ(notes_, (Notes{{1, 1000}, {1, 1000}}));
}

}  // namespace
}  // namespace vrampool::test
