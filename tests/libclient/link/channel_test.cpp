// The test is both the daemon and the thread that receives, so it chooses how messages cross.
#include "libclient/link/channel.hpp"

#include <gtest/gtest.h>

#include <csignal>
#include <future>

#include "tests/ipc/socket_pair.hpp"

namespace vrampool {
namespace {

const Holdings::Chunks chunks{"GPU-a", {{1, 100}}};

class ChannelTest : public testing::Test {
 protected:
  using Outcome = Result<std::optional<Received>>;

  ChannelTest() {
    channel.set_wait(1min);
    meet_daemon();
    channel.open_for_calls();
  }

  // Gives the bytes that its Join declares.
  uint64_t meet_daemon() {
    auto [near, far] = socket_pair();
    daemon = std::move(far);
    EXPECT_TRUE(channel.use(std::move(near)));
    EXPECT_TRUE(channel.send_join([](const Holdings& holdings) {
      wire::JoinT join;
      holdings.declare(join, std::array{DeviceInfo{.uuid = "GPU-a"}});
      return Message{std::move(join)};
    }));
    return next().as<wire::JoinT>()->devices.at(0)->bytes;
  }

  void lose_daemon() { channel.lose_daemon(error(Status::no_daemon, "It is gone."), true); }

  Message next() const {
    auto message = daemon.receive(1min);
    if (!message) throw std::runtime_error(message.error().message);
    return std::move(*message);
  }

  void answer(RequestId request, Message reply) {
    reply.request = request;
    channel.deliver({std::move(reply)});
  }

  std::future<Outcome> start_growth() {
    return std::async(std::launch::async, [this] { return channel.call(wire::GrowT{}, chunks); });
  }

  void grow() {
    auto growth = start_growth();
    answer(next().request, wire::GrantedT{});
    ASSERT_TRUE(growth.get());
  }

  // Gives the request, which has been cancelled.
  RequestId interrupt_growth() {
    const auto before = std::signal(SIGINT, [](int) {});
    auto growth = start_growth();
    const RequestId request = next().request;
    answer(request, wire::QueuedT{.reason = "Others hold it."});
    // Nothing shows when the caller has begun to watch for it.
    while (!daemon.wait_readable(1ms)) std::raise(SIGINT);
    EXPECT_EQ(growth.get().error().message, "Interrupted while waiting. Others hold it.");
    EXPECT_EQ(encode(next()), encode(wire::CancelT{.request = number(request)}));
    std::signal(SIGINT, before);
    return request;
  }

  Channel channel;
  Socket daemon;
};

TEST_F(ChannelTest, AGrantThatCameIsDeclaredThoughTheDaemonWentRightAfter) {
  auto growth = start_growth();
  answer(next().request, wire::GrantedT{});
  lose_daemon();
  EXPECT_EQ(meet_daemon(), 100);
  EXPECT_TRUE(growth.get()->has_value());
}

TEST_F(ChannelTest, AGrantThatWasLostWithItsDaemonIsNotDeclared) {
  auto growth = start_growth();
  next();
  lose_daemon();
  EXPECT_EQ(meet_daemon(), 0);
  const Outcome outcome = growth.get();
  ASSERT_TRUE(outcome);
  EXPECT_FALSE(outcome->has_value());
}

TEST_F(ChannelTest, ARefusalGainsNothing) {
  auto growth = start_growth();
  answer(next().request, wire::FullT{});
  EXPECT_NE((*growth.get())->message.as<wire::FullT>(), nullptr);
  lose_daemon();
  EXPECT_EQ(meet_daemon(), 0);
}

TEST_F(ChannelTest, WhatGoesBackBetweenDaemonsIsLeftOutOfTheJoinAndNotSent) {
  grow();
  lose_daemon();
  channel.give_back(chunks);
  EXPECT_FALSE(daemon.wait_readable(0s));
  EXPECT_EQ(meet_daemon(), 0);
  EXPECT_FALSE(daemon.wait_readable(0s));
}

TEST_F(ChannelTest, WhatGoesBackAfterTheJoinIsSentThoughTheClientIsNotAdmittedYet) {
  grow();
  lose_daemon();
  EXPECT_EQ(meet_daemon(), 100);
  channel.give_back(chunks);
  EXPECT_NE(next().as<wire::ReturnT>(), nullptr);
}

TEST_F(ChannelTest, ARequestIsMadeAgainToTheNextDaemonAndGainsOnce) {
  auto growth = std::async(std::launch::async, [this] {
    return channel.ask(wire::GrowT{.segment = 7}, chunks).status();
  });
  next();
  lose_daemon();
  meet_daemon();
  channel.open_for_calls();
  const Message again = next();
  answer(again.request, wire::GrantedT{});
  EXPECT_EQ(growth.get(), Status::ok);
  EXPECT_EQ(again.as<wire::GrowT>()->segment, 7);
  lose_daemon();
  EXPECT_EQ(meet_daemon(), 100);
}

TEST_F(ChannelTest, AGrantThatCrossesAnInterruptGoesBackByItself) {
  answer(interrupt_growth(), wire::GrantedT{});
  EXPECT_EQ(encode(next()), encode(Holdings::message_to_give_back(chunks)));
  lose_daemon();
  EXPECT_EQ(meet_daemon(), 0);
}

TEST_F(ChannelTest, ARefusalAfterAnInterruptGivesNothingBack) {
  answer(interrupt_growth(), error(Status::interrupted, "Cancelled."));
  EXPECT_FALSE(daemon.wait_readable(0s));
}

TEST_F(ChannelTest, ACallFailsAfterTheJobsWaitIfNoDaemonIsOnItsWay) {
  channel.set_wait(0s);
  channel.lose_daemon(error(Status::no_daemon, "Nobody listens."), /*successor_expected=*/false);
  const Outcome outcome = channel.call(wire::GetRoomT{});
  ASSERT_EQ(outcome.status(), Status::no_daemon);
  EXPECT_TRUE(outcome.error().message.ends_with("Nobody listens."));
}

TEST_F(ChannelTest, StoppingEndsEveryWaitAndRefusesANewSocket) {
  lose_daemon();
  auto growth = start_growth();
  auto rested = std::async(std::launch::async, [this] { return channel.rest(1h); });
  channel.stop();
  EXPECT_EQ(growth.get().status(), Status::no_daemon);
  EXPECT_FALSE(rested.get());
  EXPECT_FALSE(channel.use(socket_pair().first));
}

}  // namespace
}  // namespace vrampool
