// Blocks that one client lends to another, while daemons come and go.
#include <sys/resource.h>
#include <sys/select.h>

#include <algorithm>
#include <future>
#include <random>

#include "device/open_backend.hpp"
#include "tests/integration/in_process.hpp"

namespace vrampool::test {
namespace {

struct Loan {
  std::string ticket;
  size_t offset = 0;
  Address original = 0;
  std::vector<std::byte> content;
};

class Lending : public InProcessTest {
 protected:
  // A chunk is one granule here.
  Daemon& join_both() {
    Daemon& daemon = join({.capacity = "128m"});
    backend_ = value_of(open_backend(BackendKind::cuda));
    borrower_.emplace(Client{{"job", "borrower"}});
    return daemon;
  }

  void TearDown() override {
    borrower_.reset();
    backend_.reset();
    InProcessTest::TearDown();
  }

  Loan lend(void* block, Bytes size) {
    Loan loan{.original = address(block), .content = std::vector<std::byte>(size.count())};
    for (size_t at = 0; at < loan.content.size(); at += 997) {
      loan.content[at] = static_cast<std::byte>(random_());
    }
    value_of(backend_->write(0, loan.original, loan.content));
    void* ticket = nullptr;
    size_t bytes = 0;
    check(vrampool_lend(raw(), 0, block, size.count(), &ticket, &bytes, &loan.offset));
    loan.ticket.assign(static_cast<char*>(ticket), bytes);
    std::free(ticket);
    return loan;
  }
  Loan lend_new(Bytes size) { return lend(allocate(size), size); }

  vrampool_status borrow(const Loan& loan, void** base) {
    return vrampool_borrow(borrower_->get(), 0, loan.ticket.data(), loan.ticket.size(), base);
  }

  // The borrower reads the lender's bytes, and the lender what the borrower writes.
  testing::AssertionResult arrives(const Loan& loan) {
    void* base = nullptr;
    if (borrow(loan, &base) != VRAMPOOL_OK) {
      return testing::AssertionFailure() << vrampool_last_error();
    }
    std::vector<std::byte> seen(loan.content.size());
    value_of(backend_->read(0, address(base) + loan.offset, seen));
    const bool same = seen == loan.content;
    const std::array written{~seen[0]};
    value_of(backend_->write(0, address(base) + loan.offset, written));
    value_of(backend_->read(0, loan.original, std::span{seen}.first(1)));
    check(vrampool_end_borrow(borrower_->get(), 0, base));
    if (same && seen[0] == written[0]) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "The two see different bytes.";
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::optional<Client> borrower_;
  std::mt19937 random_{1};
};

// Each lender lends one block of 40 MiB, and ends.
class Orphans : public InProcessTest {
 protected:
  static std::string lend(Client& lender) {
    void* block = nullptr;
    check(vrampool_malloc(lender.get(), 0, (40_MiB).count(), nullptr, &block));
    void* ticket = nullptr;
    size_t bytes = 0;
    size_t offset = 0;
    check(vrampool_lend(lender.get(), 0, block, (40_MiB).count(), &ticket, &bytes, &offset));
    const std::unique_ptr<void, decltype(&std::free)> owned{ticket, std::free};
    return {static_cast<char*>(ticket), bytes};
  }
  static vrampool_status borrow(Client& borrower, const std::string& ticket, void** base) {
    return vrampool_borrow(borrower.get(), 0, ticket.data(), ticket.size(), base);
  }
};

TEST_F(Orphans, CountAgainstTheirBorrowersLimitAcrossARestartUntilTheLoanEnds) {
  Daemon& daemon = join({.capacity = "128m"});
  Client borrower{{"job", "borrower"}, {"limit", "50m"}};
  void* base = nullptr;
  {
    Client lender{{"job", "lender"}};
    check(borrow(borrower, lend(lender), &base));
    EXPECT_EQ(daemon.job("borrower").usage().held, 0_B);
  }
  ASSERT_EVENTUALLY(daemon.job("borrower").usage().live == 40_MiB);
  daemon.restart();
  ASSERT_EVENTUALLY(daemon.job("borrower").clients.at(0).connected &&
                    daemon.job("borrower").usage().live == 40_MiB);
  ASSERT_EVENTUALLY(daemon.device().usage.held == 40_MiB);

  Client next{{"job", "next"}};
  const std::string ticket = lend(next);
  void* more = nullptr;
  EXPECT_EQ(borrow(borrower, ticket, &more), VRAMPOOL_ERROR_OUT_OF_MEMORY);
  EXPECT_TRUE(mentions(vrampool_last_error(), {"its limit is 50.0 MiB"}));
  check(vrampool_end_borrow(borrower.get(), 0, base));
  ASSERT_EVENTUALLY(daemon.job("borrower").usage().held == 0_B);
  EXPECT_EQ(borrow(borrower, ticket, &more), VRAMPOOL_OK);
}

TEST_F(Orphans, AreNotGrantedToAWaiterWhileTheirBorrowerComesBack) {
  Daemon& daemon = join({.capacity = "64m", .config = "wait = '1h'"});
  Client borrower{{"job", "borrower"}};
  void* base = nullptr;
  {
    Client lender{{"job", "lender"}};
    check(borrow(borrower, lend(lender), &base));
  }
  ASSERT_EVENTUALLY(daemon.job("borrower").usage().held == 40_MiB);
  TestClient waiter{daemon, {{"job", "waiter"}, {"peak", "none"}}};
  waiter.start_malloc(40_MiB);
  // Which of the two is back first is up to chance.
  for (int restart = 0; restart < 8; ++restart) {
    daemon.restart();
    ASSERT_EVENTUALLY(waiter.has_answer() || (daemon.job("borrower").clients.at(0).connected &&
                                              daemon.job("waiter").state == JobState::waiting));
    ASSERT_EQ(daemon.held(), 40_MiB);
  }
  check(vrampool_end_borrow(borrower.get(), 0, base));
  EXPECT_TRUE(answers(waiter.receive(), Status::ok));
}

TEST_F(Orphans, DoNotMakeTheirBorrowerASecondRank) {
  Daemon& daemon = join({.capacity = "128m"});
  Client consumer{{"job", "pair"}, {"peak", "100m"}};
  void* base = nullptr;
  {
    Client producer{{"job", "pair"}};
    check(borrow(consumer, lend(producer), &base));
  }
  ASSERT_EVENTUALLY(daemon.job("pair").clients.size() == 1);
  Client successor{{"job", "pair"}};
  EXPECT_FALSE(lend(successor).empty());
}

TEST_F(Orphans, AreChargedOnceAndPassFromOneBorrowerToTheNext) {
  Daemon& daemon = join({.capacity = "128m"});
  std::optional<Client> first{Client{{"job", "first"}}};
  Client second{{"job", "second"}};
  void* base = nullptr;
  {
    Client lender{{"job", "lender"}};
    const std::string ticket = lend(lender);
    check(borrow(*first, ticket, &base));
    check(borrow(second, ticket, &base));
  }
  ASSERT_EVENTUALLY(daemon.job("first").usage().held == 40_MiB);
  EXPECT_EQ(daemon.held(), 40_MiB);
  first.reset();
  ASSERT_EVENTUALLY(daemon.job("second").usage().held == 40_MiB);
  EXPECT_EQ(daemon.held(), 40_MiB);
}

TEST_F(Orphans, AreAlsoMadeByALenderThatGivesThemBack) {
  Daemon& daemon = join({.capacity = "128m"});
  Client borrower{{"job", "borrower"}};
  void* const block = allocate(40_MiB);
  void* ticket = nullptr;
  size_t bytes = 0;
  size_t offset = 0;
  check(vrampool_lend(raw(), 0, block, (40_MiB).count(), &ticket, &bytes, &offset));
  void* base = nullptr;
  check(vrampool_borrow(borrower.get(), 0, ticket, bytes, &base));
  std::free(ticket);
  release(block);
  check(vrampool_trim(raw(), 0));
  ASSERT_EVENTUALLY(daemon.job("borrower").usage().held == 40_MiB && daemon.held() == 40_MiB);
}

TEST_F(Lending, NewBlocksInOldChunksAndOldBlocksArriveAfterEachRestart) {
  Daemon& daemon = join_both();
  void* const old = allocate(40_MiB);  // more chunks than one message has fds
  for (const int signal : {SIGTERM, SIGKILL}) {
    release(allocate(4_KiB));
    release(allocate(3_MiB));
    daemon.process().signal(signal);
    daemon.process().wait();
    daemon.start();
    for (int i = 0; i < 20; ++i) ASSERT_TRUE(arrives(lend_new(4_KiB)));
    // It begins in the last daemon's chunks, and ends in this one's.
    EXPECT_TRUE(arrives(lend_new(30_MiB)));
    EXPECT_TRUE(arrives(lend(old, 40_MiB)));
  }
}

TEST_F(Lending, ABlockThatIsOnItsWayArrives) {
  Daemon& daemon = join_both();
  const Loan before = lend_new(4_MiB);
  void* const block = allocate(4_MiB);
  daemon.kill();
  const Loan meanwhile = lend(block, 4_MiB);
  auto early = std::async(std::launch::async, [&] { return arrives(before); });
  daemon.start();
  EXPECT_TRUE(early.get());
  EXPECT_TRUE(arrives(meanwhile));
}

TEST_F(Lending, ATicketThatNoMessageCouldCarryIsRefused) {
  join_both();
  Loan loan = lend_new(4_KiB);
  Message fetch = value_of(decode(std::vector<uint8_t>(loan.ticket.begin(), loan.ticket.end())));
  fetch.body.AsFetch()->lender.resize(max_message_bytes, 'a');
  const std::vector<uint8_t> damaged = encode(fetch);
  loan.ticket.assign(damaged.begin(), damaged.end());
  void* base = nullptr;
  EXPECT_TRUE(refused(borrow(loan, &base), VRAMPOOL_ERROR_INVALID_ARGUMENT, {"no ticket"}));
}

TEST_F(Lending, ABorrowThatIsCutOffIsAskedAgain) {
  NEEDS_SIMULATION("stop a process inside a driver call");
  Daemon& daemon = join_both();
  const Loan loan = lend_new(40_MiB);
  sim::Gate gate = daemon.machine().block(sim::Call::export_handle, {.nth = 17});
  auto arrived = std::async(std::launch::async, [&] { return arrives(loan); });
  ASSERT_TRUE(gate.wait_for_callers());
  daemon.kill();
  gate.release();
  daemon.start();
  EXPECT_TRUE(arrived.get());
}

TEST_F(Lending, MemoryThatTheLenderGaveBackOrEndedWithIsRefusedAndIsFree) {
  Daemon& daemon = join_both();
  const Loan freed = lend_new(16_MiB);
  const Loan orphaned = lend_new(4_KiB);
  daemon.restart();
  release(reinterpret_cast<void*>(freed.original));
  check(vrampool_trim(raw(), 0));
  void* base = nullptr;
  EXPECT_TRUE(refused(borrow(freed, &base), VRAMPOOL_ERROR_NOT_FOUND, {"freed it or ended"}));
  if (!real_driver()) {
    EXPECT_EQ(Bytes{daemon.machine().bytes_in_use(0)}, held());
  }
  leave();
  EXPECT_TRUE(refused(borrow(orphaned, &base), VRAMPOOL_ERROR_NOT_FOUND, {"freed it or ended"}));
}

TEST_F(Lending, ABorrowerWaitsForALenderThatIsStoppedUntilItGoesOnOrEnds) {
  Daemon& daemon = start({.capacity = "128m"});
  TestClient lender{daemon};
  lender.malloc(4_KiB);
  const std::filesystem::directory_iterator lease{daemon.socket() + ".state/leases"};
  const auto ticket = encode(Message{wire::FetchT{.device = daemon.device().uuid,
                                                  .chunks = {{1, (2_MiB).count()}},
                                                  .lender = lease->path().filename(),
                                                  .kept = true}});
  daemon.enter();
  const Client borrower{{"job", "borrower"}};
  for (const int signal : {SIGCONT, SIGKILL}) {
    lender.process().freeze();
    daemon.restart();
    void* base = nullptr;
    auto borrowed = std::async(std::launch::async, [&] {
      return vrampool_borrow(borrower.get(), 0, ticket.data(), ticket.size(), &base);
    });
    EXPECT_EQ(borrowed.wait_for(300ms), std::future_status::timeout);
    lender.process().signal(signal);
    EXPECT_EQ(borrowed.get(), signal == SIGCONT ? VRAMPOOL_OK : VRAMPOOL_ERROR_NOT_FOUND);
  }
}

TEST_F(Lending, TheFdsThatAreKeptForItCostTheProgramNone) {
  NEEDS_SIMULATION("do without the fds of a real driver");
  Daemon& daemon = start({.capacity = "510m"});
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < 4096) GTEST_SKIP() << "It needs a hard limit of 4,096 open files";
  TestClient client{daemon};
  const pid_t pid = client.process().pid();
  limit.rlim_cur = FD_SETSIZE;
  ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, &limit, nullptr), 0);
  const auto fds_from = [](pid_t process, int least) {
    return std::ranges::count_if(
        std::filesystem::directory_iterator{text("/proc/{}/fd", process)},
        [&](const auto& entry) { return std::stoi(entry.path().filename()) >= least; });
  };
  const auto before = fds_from(pid, 0);
  const std::array blocks{client.malloc(500_MiB, 0), client.malloc(500_MiB, 1)};
  EXPECT_EQ(fds_from(pid, FD_SETSIZE), 500);
  EXPECT_EQ(fds_from(pid, 0), before + 500);
  ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, nullptr, &limit), 0);
  EXPECT_GE(limit.rlim_cur, FD_SETSIZE + 500);

  const pid_t child = std::stoi(client.must("fork"));
  ASSERT_EVENTUALLY(fds_from(child, FD_SETSIZE) == 0);
  for (const int device : {0, 1}) {
    client.free(blocks.at(device));
    client.must(text("trim {}", device));
  }
  EXPECT_EQ(fds_from(pid, 0), before);
}

}  // namespace
}  // namespace vrampool::test
