#include "daemon/memory/loans.hpp"

#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class Lending : public Rig {
 protected:
  Lending() {
    EXPECT_TRUE(grants_.place({.reply = Reply{lender_, {}},
                               .owner = client(lender_).id,
                               .batches = {{device_a, ChunkKind::of_client, {{ChunkId{1}, 2_MiB}}}},
                               .then = [](const Outcome&) {}}));
    settle();
  }

  RequestId fetch(FakeSession& session) {
    return ask(
        session,
        wire::FetchT{
            .device = "a", .chunks = {{1, (2_MiB).count()}}, .lender = lease_, .kept = true});
  }
  RequestId fetch_inherited() {
    chunks_.disown(client(lender_).id, device_a);
    return fetch(borrower_);
  }
  static Message recalled(uint64_t number) {
    Message message{wire::RecalledT{.number = number}};
    message.fds.emplace_back(dup(STDERR_FILENO));
    return message;
  }
  void before_decision() override { loans_.advance_recalls(scheduler_.now()); }

  Loans loans_{scheduler_, dispatcher_, ledger_, roster_, devices_, chunks_, explainer_};
  FakeSession& lender_ = add_client("lender");
  FakeSession& borrower_ = add_client("borrower");
  const std::string lease_ = client(lender_).lease->name();
};

TEST_F(Lending, AChunkGoesToTheSameUserOnlyAndIsChargedOnce) {
  const RequestId request = fetch(borrower_);
  ASSERT_EQ(borrower_.status(request), Status::ok);
  EXPECT_EQ(borrower_.answer(request)->fds.size(), 1);
  EXPECT_EQ(held(), 2_MiB);
  EXPECT_TRUE(lender_.all<wire::RecallT>().empty());
  FakeSession& stranger = add_client("borrower", other_user);
  EXPECT_EQ(stranger.status(fetch(stranger)), Status::not_found);
}

TEST_F(Lending, AnInheritedChunkIsRecalledFromItsLenderAndNobodyElse) {
  const RequestId request = fetch_inherited();
  const uint64_t number = lender_.all<wire::RecallT>().at(0)->number;
  borrower_.say(recalled(number));
  EXPECT_EQ(borrower_.answer(request), nullptr);
  lender_.say(recalled(number));
  ASSERT_EQ(borrower_.status(request), Status::ok);
  EXPECT_EQ(borrower_.answer(request)->fds.size(), 1);
}

TEST_F(Lending, ASilentLenderIsNamedAndThenGivenUpOn) {
  const RequestId request = fetch_inherited();
  advance(1s);
  EXPECT_EQ(borrower_.all<wire::QueuedT>().size(), 1);
  advance(policy_.wait);
  EXPECT_EQ(borrower_.status(request), Status::no_daemon);
}

TEST_F(Lending, ARecallEndsWithACancelOrWithItsLender) {
  const RequestId cancelled = fetch_inherited();
  const RequestId orphaned = fetch(borrower_);
  borrower_.say(wire::CancelT{.request = number(cancelled)});
  EXPECT_EQ(borrower_.status(cancelled), Status::interrupted);
  chunks_.remove_owner(client(lender_).id);
  end(lender_);
  EXPECT_EQ(borrower_.status(orphaned), Status::not_found);
}

}  // namespace
}  // namespace vrampool::test
