#include <gtest/gtest.h>

#include "daemon/system/limits.hpp"
#include "tests/daemon/fakes.hpp"

namespace vrampool::test {
namespace {

class Dispatch : public testing::Test {
 public:
  Result<> keep(const Reply& reply, const wire::GetRoomT& /*question*/) {
    kept_.push_back(reply);
    return {};
  }
  Result<> refuse(const Reply& /*reply*/, const wire::TrimT& trim) {
    return Error{Status::not_found, trim.job};
  }
  void hear(Session& /*session*/, const wire::RecalledT& notice, Fds fds) {
    heard_.emplace_back(notice.number, fds.size());
  }

 protected:
  Dispatch() {
    dispatcher_.add(this, &Dispatch::keep);
    dispatcher_.add(this, &Dispatch::refuse, Cost::growing);
    dispatcher_.add(this, &Dispatch::hear);
  }

  Dispatcher dispatcher_;
  std::shared_ptr<FakeSession> session_ = std::make_shared<FakeSession>(dispatcher_, 1);
  std::vector<Reply> kept_;
  std::vector<std::pair<uint64_t, size_t>> heard_;
};

TEST_F(Dispatch, AHandlerMayAnswerLaterAndItsErrorIsTheAnswer) {
  const RequestId later = session_->say(wire::GetRoomT{});
  EXPECT_EQ(session_->status(session_->say(wire::TrimT{})), Status::not_found);
  EXPECT_EQ(session_->answer(later), nullptr);
  kept_.at(0).send(wire::DoneT{});
  EXPECT_EQ(session_->status(later), Status::ok);
  EXPECT_EQ(session_->unanswered, 0);
}

TEST_F(Dispatch, ANoticeReachesEveryHandlerWithItsFdsAndGetsNoAnswer) {
  dispatcher_.add(static_cast<Dispatch*>(this), &Dispatch::hear);
  Message notice{wire::RecalledT{.number = 7}};
  notice.fds.emplace_back(dup(STDERR_FILENO));
  EXPECT_EQ(session_->answer(session_->say(std::move(notice))), nullptr);
  EXPECT_EQ(heard_, (decltype(heard_){{7, 1}, {7, 1}}));
}

TEST_F(Dispatch, ARequestIsRefusedIfItIsUnknownOrComesBeforeTheHello) {
  EXPECT_EQ(session_->status(session_->say(wire::GetStatusT{})), Status::unsupported);
  session_->greeted = false;
  EXPECT_EQ(session_->status(session_->say(wire::GetRoomT{})), Status::protocol);
  EXPECT_TRUE(kept_.empty());
}

TEST_F(Dispatch, AConnectionHasOnlySoManyRequestsUnderWay) {
  for (size_t i = 0; i < max_unanswered_requests; ++i) session_->say(wire::GetRoomT{});
  EXPECT_EQ(session_->status(session_->say(wire::GetRoomT{})), Status::denied);
  EXPECT_EQ(kept_.size(), max_unanswered_requests);
}

TEST_F(Dispatch, CostlyRequestsAreLimitedForEachUserAndSecond) {
  for (size_t i = 0; i < max_costly_requests_per_second; ++i) session_->say(wire::TrimT{});
  EXPECT_EQ(session_->status(session_->say(wire::TrimT{})), Status::denied);
  EXPECT_EQ(session_->answer(session_->say(wire::GetRoomT{})), nullptr);
  const auto other = std::make_shared<FakeSession>(dispatcher_, 2);
  EXPECT_EQ(other->status(other->say(wire::TrimT{})), Status::not_found);
  dispatcher_.begin_second();
  EXPECT_EQ(session_->status(session_->say(wire::TrimT{})), Status::not_found);
}

TEST_F(Dispatch, ACancelWithdrawsOneRequestAndACloseAllBeforeItIsTold) {
  std::string events;
  dispatcher_.closed.add([&](Session&) { events += "closed"; });
  dispatcher_.withdrawn.add([&](const Session&, std::optional<RequestId> request) {
    events += request ? std::to_string(number(*request)) + " " : "all ";
  });
  session_->say(wire::CancelT{.request = 5});
  session_->close();
  EXPECT_EQ(events, "5 all closed");
}

}  // namespace
}  // namespace vrampool::test
