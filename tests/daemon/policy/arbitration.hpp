// An arbiter whose decisions come out as words.
#pragma once

#include <gmock/gmock.h>

#include "base/format.hpp"
#include "daemon/policy/arbiter.hpp"

namespace vrampool::test {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr DeviceId gpu0{0};
constexpr DeviceId gpu1{1};
constexpr DeviceId gpu2{2};

// A job and its first client have the same number. Sizes are in GiB, on devices of 32.
class Arbitration : public testing::Test {
 protected:
  struct Options {
    int priority = 0;
    Duration wait = 60s;
    uint64_t limit = 1000;
    uint64_t guarantee = 0;
    uid_t user = 0;
    uint64_t user_limit = 1000;
    uint64_t user_guarantee = 1000;
    bool eager = false;
    bool is_share = false;
  };

  static Terms terms_of(const Options& options) {
    const Allowance allowance{.limit = 1_GiB * options.limit,
                              .user_limit = 1_GiB * options.user_limit,
                              .user_guarantee = 1_GiB * options.user_guarantee,
                              .granule_of_share = options.is_share ? 1_GiB : 0_B};
    Terms terms{.priority = options.priority, .wait = options.wait, .eager = options.eager};
    terms.devices.assign(3, allowance);
    terms.devices[0].guarantee = 1_GiB * options.guarantee;
    return terms;
  }

  void add(uint64_t job, const Options& options) {
    arbiter.add_job(JobId{job}, options.user);
    arbiter.add_client(ClientId{job}, JobId{job});
    arbiter.set_terms(JobId{job}, terms_of(options));
    if (options.guarantee == 0) return;
    arbiter.on_admission({ticket(job), JobId{job}, terms_of(options), now, TimePoint::max()});
  }
  void add(uint64_t job) { add(job, {}); }
  void end(uint64_t job) {
    arbiter.remove_client(ClientId{job});
    arbiter.remove_job(JobId{job});
  }
  void hold(uint64_t client, uint64_t held, uint64_t idle = 0, DeviceId device = gpu0) {
    arbiter.restore_held(ClientId{client}, device, 1_GiB * held);
    arbiter.on_idle(ClientId{client}, device, 1_GiB * idle);
  }
  void ask(uint64_t client, uint64_t size, DeviceId device = gpu0, bool wait = true) {
    arbiter.on_request({ticket(client), ClientId{client}, device, 1_GiB * size, wait}, now);
  }
  void answer_reclaim(uint64_t client, uint64_t size) {
    arbiter.on_return(ClientId{client}, gpu0, 1_GiB * size);
    arbiter.on_reclaimed(ClientId{client}, gpu0, now);
  }

  std::vector<std::string> decide(Duration later = 0s) {
    now += later;
    std::vector<std::string> words;
    const auto owner = [](Ticket each) { return number(each) % 100; };
    for (const Action& action : arbiter.decide(now)) {
      if (const auto* grant = std::get_if<action::Grant>(&action)) {
        words.push_back(text("grant {}", owner(grant->ticket)));
      } else if (const auto* full = std::get_if<action::Full>(&action)) {
        words.push_back(text("full {}: {}", owner(full->ticket), full->available.count() >> 30));
      } else if (const auto* refuse = std::get_if<action::Refuse>(&action)) {
        words.push_back(text("{} {}", cause_names[number(refuse->cause)], owner(refuse->ticket)));
      } else if (const auto* admit = std::get_if<action::Admit>(&action)) {
        words.push_back(text("admit {}", owner(admit->ticket)));
      } else if (const auto* begin = std::get_if<action::Begin>(&action)) {
        words.push_back(text("begin {}", owner(begin->ticket)));
      } else if (const auto* reclaim = std::get_if<action::Reclaim>(&action)) {
        words.push_back(
            text("reclaim {}: {}", number(reclaim->client), reclaim->bytes.count() >> 30));
      } else if (const auto* drop = std::get_if<action::Drop>(&action)) {
        words.push_back(text("drop {}", number(drop->segment)));
      } else if (const auto* pause = std::get_if<action::Pause>(&action)) {
        words.push_back(text("pause {} for {}", number(pause->job), number(pause->asker)));
      } else if (const auto* wake = std::get_if<action::Wake>(&action)) {
        words.push_back(text("wake {}", number(wake->job)));
      }
    }
    return words;
  }

  Ticket ticket(uint64_t owner) { return Ticket{++tickets * 100 + owner}; }

  Arbiter arbiter{{32_GiB, 32_GiB, 32_GiB}};
  TimePoint now = TimePoint{} + 1h;
  uint64_t tickets = 0;
};

// The cards have 34 GiB, of which 2 are headroom. A context takes 4.
class OnACard : public Arbitration {
 protected:
  void SetUp() override {
    for (const DeviceId device : {gpu0, gpu1, gpu2}) measure(0, {}, device);
  }

  void measure(uint64_t outside, Card card = {}, DeviceId device = gpu0) {
    card.outside = 1_GiB * outside;
    card.left = 34_GiB - card.outside - card.returning;
    card.headroom = 2_GiB;
    card.context = card.spare = 4_GiB;
    arbiter.set_capacity(device, size, std::min(size, card.usable()));
    arbiter.set_card(device, card);
  }
  void start(uint64_t client, std::vector<DeviceId> devices = {gpu0}, bool launcher = false) {
    arbiter.on_start({ticket(client), ClientId{client}, std::move(devices), launcher, now});
  }
  // Job 1 holds this much and job 2 has just been let in.
  void begin_beside(uint64_t held, const Options& options) {
    add(1, options);
    add(2);
    hold(1, held);
    start(2);
    ASSERT_THAT(decide(), testing::Contains("begin 2"));
  }

  Bytes size = 32_GiB;
};

}  // namespace vrampool::test
