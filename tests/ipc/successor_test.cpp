#include "ipc/successor.hpp"

#include <gtest/gtest.h>

#include "tests/ipc/socket_pair.hpp"

namespace vrampool {
namespace {

const TimePoint start{1h};
const Error nobody_listens{Status::no_daemon, "Nobody listens."};

Error cut_off() {
  auto [client, daemon] = socket_pair();
  daemon.close();
  return client.try_receive().error();
}

TEST(SuccessorSearch, DoesNotBeginWhereThereWasNoDaemon) {
  EXPECT_FALSE(SuccessorSearch{10s}.goes_on_after(nobody_listens, start));
}

TEST(SuccessorSearch, LastsForItsPatienceFromTheFirstCutOff) {
  SuccessorSearch search{10s};
  EXPECT_TRUE(search.goes_on_after(cut_off(), start));
  EXPECT_TRUE(search.goes_on_after(cut_off(), start + 5s));
  EXPECT_TRUE(search.goes_on_after(nobody_listens, start + 9s));
  EXPECT_FALSE(search.goes_on_after(nobody_listens, start + 10s));
}

TEST(SuccessorSearch, TriesOnceMoreEvenWithNoPatience) {
  SuccessorSearch search{0s};
  EXPECT_TRUE(search.goes_on_after(cut_off(), start));
  EXPECT_FALSE(search.goes_on_after(cut_off(), start));
}

TEST(SuccessorSearch, EndsWhenADaemonRefuses) {
  SuccessorSearch search{10s};
  EXPECT_TRUE(search.goes_on_after(cut_off(), start));
  EXPECT_FALSE(search.goes_on_after(error(Status::denied, "No."), start));
}

}  // namespace
}  // namespace vrampool
