// Peers that pause, and peers that lie.
#include <random>

#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

TEST_F(Cores, AShortPauseMovesNothingAndALongOneIsMadeUpFor) {
  join_many(3);
  const Handle data = put(12);
  const std::uint64_t moved = bytes_moved();
  const RoundReport report = round(data, tasks_of(10ms), [&] { peers[0].pause("in use"); });
  EXPECT_LT(report.took, 100ms);
  run_for(4min);
  EXPECT_EQ(state_of(0), "paused");
  EXPECT_EQ(bytes_moved(), moved);
  run_for(2min);
  EXPECT_EQ(min_replicas(), 2);
  EXPECT_THAT(shard_counts(), testing::ElementsAre(8, 12, 12));

  const std::uint64_t rebuilt = bytes_moved();
  peers[0].pause("");
  run_for(1min);
  EXPECT_EQ(bytes_moved(), rebuilt);
  EXPECT_THAT(shard_counts(), testing::Each(testing::Lt(12)));
}

TEST_F(Cores, ARoundWaitsForAPausedPoolAndSaysWhy) {
  join_many(2);
  const Handle data = put(4);
  for (PeerHost& peer : peers) peer.pause("night only");
  timeline.after(8h, [&] { peers[1].pause(""); });
  EXPECT_FALSE(round(data).error);
  EXPECT_THAT(driver_.notices, testing::Contains(testing::HasSubstr("every peer is paused")));
}

TEST_F(Cores, AnEnvironmentLeavesTheOriginOnce) {
  join_many(12);
  EXPECT_FALSE(round(put(48)).error);
  EXPECT_EQ(oracle.apps_from_origin, 1);
}

TEST_F(Cores, CheckingAShareRepeatsAboutThatShare) {
  join_many(3);
  const Handle data = put(400);
  for (const double share : {0.0, 0.25, 1.0}) {
    const std::uint64_t before = oracle.tasks_run;
    round(data, {.order = {.task_micros = 10}, .check = share});
    EXPECT_NEAR(static_cast<double>(oracle.tasks_run - before), 400 * (1 + share), share == 0.25 ? 30 : 0);
  }
}

TEST_F(Cores, ABrokenPeerDoesNotFailACheckedRound) {
  join_many(3);
  const Handle data = put(12);
  peers[2].fails_everything = true;
  EXPECT_THAT(round(data, {.check = 1}).failures, testing::IsEmpty());
  EXPECT_EQ(state_of(2), "benched");
}

TEST_F(Cores, ACheckFailsWhereNoSecondPeerHasRoom) {
  join();
  join({.budget = KiB});
  const RoundReport report = round(put(2, 1), {.check = 1});
  ASSERT_EQ(report.failures.size(), 2);
  EXPECT_THAT(report.failures[0].message(), testing::HasSubstr("no second peer has room"));
}

class Storms : public Cores, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Seeded, Storms, testing::Range(0, 40));

// The driver's host checks every answer.
TEST_P(Storms, FullCheckingOutlastsALiarAmidPausesAndCrashes) {
  std::mt19937 random(GetParam());
  join_many(5);
  const Handle data = put(20, 1 + random() % 3);
  peers[0].lies = true;
  for (std::uint64_t number = 0; number < 30; ++number) {
    for (int faults = 0; faults < 3 && number > 0; ++faults) {
      PeerHost* peer = &peers[random() % 5];
      const Duration start = random() % 8000 * 1us;
      const bool crashes = random() % 4 == 0;
      timeline.after(start, [=] { crashes ? peer->stop(false) : peer->pause("in use"); });
      timeline.after(start + (random() % 2 == 0 ? 0 : random() % 3000) * 1ms,
                     [=] { crashes ? peer->start() : peer->pause(""); });
    }
    const RoundReport report = round(data, {.order = {.salt = number, .task_micros = 1000}, .check = 1});
    ASSERT_FALSE(report.error);
    ASSERT_THAT(report.failures, testing::IsEmpty());
    ASSERT_EQ(report.wrong, 0);
  }
  run_for(1min);
  EXPECT_EQ(state_of(0), "quarantined");
  for (int peer = 1; peer < 5; ++peer) EXPECT_EQ(state_of(peer), "ready");
}

// Some shards are held by the two broken peers alone.
TEST_P(Storms, BrokenPeersAreBenchedHoweverSlowlyTheyFail) {
  std::mt19937 random(GetParam());
  join_many(4, {.cpus = 1});
  const Handle data = put(60);
  if (GetParam() % 4 != 0) round(data, tasks_of(5ms));  // which shows how long a task should take
  for (const int broken : {0, 1}) {
    peers[broken].fails_everything = true;
    peers[broken].spec.speed = 1.0 / (1 << random() % 10);
  }
  EXPECT_THAT(round(data, tasks_of(5ms)).failures, IsEmpty());
  for (int peer = 0; peer < 4; ++peer) EXPECT_EQ(state_of(peer), peer < 2 ? "benched" : "ready") << peer;
}

// The driver's host checks every answer against the failures that it was told of.
TEST_P(Storms, AnUpdateIsNeverBothAnsweredAndSkipped) {
  std::mt19937 random(GetParam());
  join_many(2);
  const Handle data = put(3);
  RequestNumber state{};
  driver_.open_state(data, [&](RequestNumber number, const client::CallState&) { state = number; });
  run_for(1s);
  const auto step = [&](std::uint64_t version, bool is_update) {
    return RoundSpec{.order = {.salt = version, .task_micros = 50'000},
                     .state = state,
                     .state_version = version,
                     .is_update = is_update};
  };
  // The update is logged, and then fails while its skip cannot be.
  const auto set_broken = [&](bool is_broken) {
    peers[0].fails_everything = peers[1].fails_everything = is_broken;
  };
  timeline.after(30ms, [&] { set_broken(coordinator.disk.full = true); });
  timeline.after(random() % 3000 * 1ms + 50ms, [&] { set_broken(false); });
  timeline.after(6s, [&] { coordinator.disk.full = false; });
  timeline.after(random() % 4000 * 1ms + 1ms,
                 [&] { driver_.round(data, step(1, false), [](const RoundReport&) {}); });
  round(data, step(1, true));
  run_for(2min);
  const RoundReport later = round(data, step(2, true));
  EXPECT_EQ(later.results, 3);
  EXPECT_EQ(later.wrong, 0);
}

TEST_P(Storms, ResultsThatVaryByChanceLeaveNobodyInQuarantine) {
  std::mt19937 random(GetParam());
  const int pool = 3 + GetParam() % 3;
  join_many(pool);
  const Handle data = put(200, 3);
  for (int step = 0; step < 4000; ++step) {
    timeline.after(step * 500us, [this, choices = random()] {
      for (std::size_t peer = 0; peer < peers.size(); ++peer) peers[peer].lies = (choices >> peer) % 2 == 1;
    });
  }
  EXPECT_THAT(round(data, {.order = {.task_micros = 1000}, .check = 1}).failures,
              testing::Not(testing::IsEmpty()));
  for (int peer = 0; peer < pool; ++peer) EXPECT_EQ(state_of(peer), "ready");
  // Two peers may agree by chance on what is not the model's answer.
  std::erase_if(oracle.violations,
                [](const std::string& text) { return text.find("got a wrong answer") != std::string::npos; });
}

}  // namespace
}  // namespace warmgrid::test
