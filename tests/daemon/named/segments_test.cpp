// Named segments, from their opening to their end.
#include "daemon/named/filling.hpp"
#include "daemon/named/lifetimes.hpp"
#include "daemon/named/opening.hpp"
#include "tests/daemon/rig.hpp"

namespace vrampool::test {
namespace {

class Named : public Rig {
 protected:
  RequestId open(FakeSession& session, int64_t keep_ms = 0) {
    return ask(session, wire::OpenNamedT{.hold = 1,
                                         .name = "table",
                                         .write = true,
                                         .wait_ms = -1,
                                         .create = true,
                                         .gid = -1,
                                         .mode = 0600,
                                         .keep_ms = keep_ms});
  }
  void lay_out(FakeSession& session, Bytes host_after = 1_GiB) {
    ask(session, wire::LayOutNamedT{.hold = 1,
                                    .devices = {"a", "b"},
                                    .max_bytes = (1_GiB).count(),
                                    .host_after = host_after.count()});
  }
  static wire::GrowNamedT grow(Bytes to, Bytes from = {}) {
    return {.hold = 1, .from_bytes = from.count(), .bytes = to.count()};
  }
  void publish(int64_t keep_ms = 0) {
    open(filler_, keep_ms);
    lay_out(filler_);
    ask(filler_, grow(8_MiB));
    const RequestId request =
        ask(filler_, wire::PublishNamedT{.hold = 1, .bytes = (8_MiB).count()});
    ASSERT_EQ(filler_.status(request), Status::ok);
  }
  NamedSegment& segment() { return catalog_.segments().begin()->second; }
  void before_decision() override { lifetimes_.advance(scheduler_.now()); }

  Catalog catalog_{arbiter_, roster_, policy_, state_};
  Waits waits_{scheduler_, dispatcher_, roster_, catalog_};
  Attachments attachments_{dispatcher_, roster_, leases_, chunks_, grants_, catalog_};
  Quotas quotas_{catalog_, policy_};
  Opening opening_{scheduler_, dispatcher_, roster_, catalog_, quotas_, attachments_, waits_};
  Filling filling_{dispatcher_, ledger_,      roster_, chunks_,    grants_, catalog_,
                   quotas_,     attachments_, waits_,  explainer_, {}};
  Lifetimes lifetimes_{arbiter_, roster_, chunks_, catalog_, attachments_, waits_};
  FakeSession& filler_ = add_client("filler");
  FakeSession& reader_ = add_client("reader");
};

TEST_F(Named, ASegmentIsChargedToItselfAndEndsWithItsLastAttachment) {
  publish();
  EXPECT_EQ(ledger_.device(device_a).named + ledger_.device(device_b).named, 8_MiB);
  open(reader_);
  end(filler_);
  const RequestId fetch = ask(reader_, wire::FetchNamedT{.hold = 1, .chunks = {0, 1}});
  EXPECT_EQ(reader_.answer(fetch)->fds.size(), 2);
  ask(reader_, wire::CloseNamedT{.hold = 1});
  EXPECT_TRUE(catalog_.segments().empty());
  EXPECT_EQ(held(device_a) + held(device_b), 0_B);
}

TEST_F(Named, AKeptSegmentOutlastsItsClientsForItsTime) {
  publish(/*keep_ms=*/5000);
  end(filler_);
  advance(4s);
  EXPECT_EQ(catalog_.segments().size(), 1);
  advance(1s);
  EXPECT_TRUE(catalog_.segments().empty());
}

TEST_F(Named, AReaderWaitsForTheFillerAndTakesOverIfThatGoes) {
  open(filler_);
  const RequestId request = open(reader_);
  EXPECT_EQ(reader_.answer(request), nullptr);
  EXPECT_EQ(waits_.count(segment()), 1);
  end(filler_);
  ASSERT_EQ(reader_.status(request), Status::ok);
  EXPECT_TRUE(reader_.answer(request)->as<wire::NamedT>()->filling);
}

TEST_F(Named, AGrowthThatIsRefusedChangesNothingAndKeepsNoWriterOut) {
  publish();
  EXPECT_EQ(filler_.status(ask(filler_, grow(512_MiB, 8_MiB))), Status::out_of_memory);
  EXPECT_EQ(explainer_.refusals.at(0).segment, "table");
  EXPECT_EQ(held(device_a) + held(device_b), 8_MiB);
  open(reader_);
  EXPECT_EQ(reader_.status(ask(reader_, grow(12_MiB, 8_MiB))), Status::ok);
}

TEST_F(Named, AGrowthThatCannotBeRecordedIsReleased) {
  open(filler_);
  lay_out(filler_);
  std::filesystem::remove_all(folder_);
  EXPECT_EQ(filler_.status(ask(filler_, grow(8_MiB))), Status::system);
  EXPECT_TRUE(segment().record.chunks.empty());
  EXPECT_EQ(held(device_a) + held(device_b), 0_B);
}

TEST_F(Named, AFillerThatEndsWhileTheDriverWorksLeavesNothing) {
  for (const int refusals : {0, 100}) {
    FakeSession& filler = add_client("filler");
    open(filler);
    lay_out(filler);
    backend_.refusals[1] = refusals;
    filler.say(grow(8_MiB));
    decide();
    end(filler);
    EXPECT_TRUE(catalog_.segments().empty());
    EXPECT_EQ(held(device_a) + held(device_b), 0_B);
  }
}

TEST_F(Named, ATailInHostMemoryIsNotOnTheLedger) {
  open(filler_);
  lay_out(filler_, /*host_after=*/0_B);
  const RequestId request = filler_.say(grow(8_MiB));
  scheduler_.run_one();
  EXPECT_EQ(filler_.status(request), Status::ok);
  EXPECT_EQ(bytes_on(segment().record.chunks, in_host_memory), 8_MiB);
  EXPECT_EQ(held(), 0_B);
}

TEST_F(Named, OnlyItsOwnerRemovesASegmentAndReadersKeepIt) {
  publish(/*keep_ms=*/-1);
  const wire::RemoveNamedOfT remove{.owner = std::to_string(some_user), .name = "table"};
  FakeSession& stranger = connect(other_user);
  EXPECT_EQ(stranger.status(ask(stranger, remove)), Status::denied);
  EXPECT_EQ(reader_.status(ask(reader_, remove)), Status::ok);
  EXPECT_EQ(catalog_.find(some_user, "table"), nullptr);
  EXPECT_EQ(held(), 4_MiB);
  end(filler_);
  EXPECT_EQ(held(), 0_B);
}

TEST_F(Named, ASegmentIsTakenOverOnlyWithAllItsChunks) {
  publish(/*keep_ms=*/-1);
  const uint64_t id = segment().record.id;
  const std::filesystem::path saved = folder_ / "saved";
  std::filesystem::copy(state_.segments_file(), saved);
  end(filler_);
  for (const size_t count : {1, 2}) {
    ask(reader_, wire::RemoveNamedT{.name = "table"});
    std::map<StoreKey, UniqueFd> stored;
    for (size_t index = 0; index < count; ++index)
      stored[{id, index}] = UniqueFd{dup(STDERR_FILENO)};
    lifetimes_.restore(saved, std::move(stored));
    EXPECT_EQ(segment().lost, count == 1);
    settle();
    EXPECT_EQ(held(), count == 1 ? 0_B : 4_MiB);
  }
}

}  // namespace
}  // namespace vrampool::test
