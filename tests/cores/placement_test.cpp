// Where shards go, and when they move.
#include <rapidcheck.h>

#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST_F(Cores, ShardsArePlacedByCapacity) {
  join({.budget = 100 * MiB});
  join({.budget = 100 * MiB});
  join({.budget = 200 * MiB});
  put(80, 1);
  EXPECT_THAT(shard_counts(), ElementsAre(20, 20, 40));
}

TEST_F(Cores, ADatasetThatDoesNotFitIsRefusedWhole) {
  join({.budget = 10 * MiB});
  join({.budget = 100 * MiB});
  EXPECT_THAT([&] { put(11); }, FailsWith("too big for the pool"));
  run_for(1s);
  EXPECT_EQ(status().datasets_size(), 0);
  EXPECT_EQ(coordinator.blob_count(), 1) << "only the app";
  put(10);
  EXPECT_EQ(min_replicas(), 2);
}

TEST_F(Cores, APutWaitsAWhileForTheFirstPeer) {
  pb::Call call;
  call.mutable_room()->set_name("d");
  call.mutable_room()->set_replicas(1);
  const Time asked = timeline.now();
  EXPECT_EQ(ask(call).room().peers(), 0);
  EXPECT_LT(timeline.now() - asked, 15s);
  timeline.after(5s, [&] { add_peer("late", {}).start(); });
  EXPECT_EQ(ask(call).room().peers(), 1);
}

TEST_F(Cores, ANewVersionMayUseTheRoomOfTheOldOne) {
  join_many(2, {.budget = 10 * MiB});
  driver_.close(put(8));
  const Handle second = put(8);
  EXPECT_EQ(min_replicas(), 2);
  EXPECT_EQ(round(second).wrong, 0);
}

TEST_F(Cores, AVersionThatADriverHoldsKeepsItsRoom) {
  join_many(2, {.budget = 10 * MiB});
  const Handle first = put(8);
  EXPECT_THAT([&] { put(8); }, FailsWith("still holds its earlier version"));
  EXPECT_EQ(status().datasets(0).version(), raw(first.version));
}

TEST_F(Cores, PeersThatAreLateWithALongTaskStillTakeShards) {
  join_many(2);
  driver_.round(put(2), tasks_of(1h), [](const RoundReport&) {});
  run_for(2min);
  ASSERT_EQ(state_of(0), "suspect");
  put(8, 2, "another");
  EXPECT_EQ(min_replicas(), 2);
}

TEST_F(Cores, ReplicasGoToDifferentMachinesAsSoonAsThereAreTwo) {
  join_many(3, {.machine = "big"});
  const Handle data = put(12);
  const PeerHost& other = join({.machine = "small"});
  run_for(10s);
  EXPECT_EQ(other.blobs().size(), 12);
  put(6, 2, "later");
  EXPECT_EQ(other.blobs().size(), 18);
  for (const BlobRef& shard : data.shards) EXPECT_EQ(oracle.copies_of(shard.hash).on_disk, 2);
}

TEST_F(Cores, APeerWithARecordOfLeavingGetsLessEvenAfterARestart) {
  join_many(2);
  for (int i = 0; i < 30; ++i) {
    peers[0].stop(false);
    peers[0].start();
    run_for(1min);
  }
  coordinator.stop(false);
  coordinator.start();
  put(100, 1);
  EXPECT_LT(peers[0].blobs().size(), 25);
}

TEST_F(Cores, RepairWaitsForTheGracePeriod) {
  join_many(4);
  put(20);
  const std::uint64_t loaded = bytes_moved();
  const std::uint64_t from_origin = oracle.bytes_from_origin;
  peers[0].stop(false);
  run_for(4min + 55s);
  EXPECT_EQ(bytes_moved(), loaded);
  EXPECT_EQ(min_replicas(), 1);
  run_for(10s);
  EXPECT_EQ(min_replicas(), 2);
  EXPECT_EQ(bytes_moved(), loaded + peers[0].blobs().size() * MiB);
  EXPECT_EQ(oracle.bytes_from_origin, from_origin);
}

TEST_F(Cores, AShardWithNoLiveHolderIsRebuiltAtOnce) {
  join_many(2);
  const Handle data = put(10, 1);
  peers[0].stop(false);
  EXPECT_LT(round(data).took, 1s);
}

TEST_F(Cores, InAFullPoolSpareCopiesGiveWayToShardsWithNone) {
  join_many(6, {.budget = 10 * MiB});
  const Handle data = put(30);
  for (int peer = 0; peer < 3; ++peer) peers[peer].stop(false);
  EXPECT_LT(round(data).took, 1s);
  for (int peer = 0; peer < 3; ++peer) peers[peer].start();
  run_for(1min);
  EXPECT_GE(min_replicas(), 1);
}

TEST_F(Cores, ThreeMissedHeartbeatsMakeAPeerGone) {
  join_many(2);
  run_for(100ms);
  peers[0].stop(true);
  run_for(14s);
  EXPECT_EQ(state_of(0), "ready");
  run_for(3s);
  EXPECT_EQ(state_of(0), "gone");
}

TEST_F(Cores, ASurplusCopyGoesOnlyWhenItsReplacementIsWarm) {
  join_many(2);
  const Handle data = put(30);
  join({.line = {.down = 1e6}});
  const auto is_short = [&](const BlobRef& shard) { return oracle.copies_of(shard.hash).online < 2; };
  EXPECT_FALSE(run_until([&] { return std::ranges::any_of(data.shards, is_short); }, 1min));
  EXPECT_THAT(shard_counts(), Each(20));
  EXPECT_EQ(bytes_moved(), 80 * MiB);
}

TEST_F(Cores, ARestartedCoordinatorWaitsForAPeerThatIsRebooting) {
  join_many(3);
  const Handle data = put(12);
  const std::uint64_t loaded = bytes_moved();
  coordinator.stop(false);
  peers[0].stop(false);
  coordinator.start();
  EXPECT_LT(round(data).took, 1s) << "rounds need not wait for the settling period";
  run_for(2min);
  peers[0].start();
  run_for(10min);
  EXPECT_EQ(min_replicas(), 2);
  EXPECT_EQ(bytes_moved(), loaded);
}

TEST_F(Cores, AStalledDiskIsWorkedAround) {
  join_many(3);
  peers[0].disk.stall(1h);
  put(12);
  EXPECT_GE(min_replicas(), 1);
  run_for(70s);
  EXPECT_EQ(min_replicas(), 2);
  EXPECT_EQ(state_of(0), "ready");
  EXPECT_LT(timeline.elapsed(), 2min);
}

TEST_F(Cores, WhatAKilledPutSentIsKeptForAnHour) {
  join_many(2);
  driver_.put("d", make_shards(100, MiB), 2, [](const auto&...) { FAIL(); });
  ASSERT_TRUE(run_until([&] { return coordinator.blob_count() > 20; }, 1min));
  driver_.stop(false);
  run_for(59min);
  EXPECT_GT(coordinator.blob_count(), 20);
  run_for(2min);
  EXPECT_EQ(coordinator.blob_count(), 0);
}

TEST_F(Cores, AnUploadThatLandsAfterItsPutFailedIsRemovedAtOnce) {
  const BlobRef shard = make_shards(1, MiB)[0];
  pb::Call pin;
  shard.write_to(*pin.mutable_pin());
  ask(pin);
  run_for(1s);
  bool stored = false;
  coordinator.receive(driver_.credentials().link.key, std::make_shared<const Blob>(Blob{shard}),
                      [&](const std::string& error) { stored = error.empty(); });
  run_for(1s);
  EXPECT_TRUE(stored);
  EXPECT_EQ(coordinator.blob_count(), 0);
}

// What `put` accepts, placement can place.
TEST(Placement, EveryAcceptedDatasetGetsAllItsReplicas) {
  struct Trial : Cores {
    void TestBody() override {}
    void check() {
      const int count = *rc::gen::inRange(1, 6);
      for (int i = 0; i < count; ++i) join({.budget = *rc::gen::inRange<std::uint64_t>(MiB, 20 * MiB)});
      const std::uint32_t replicas = *rc::gen::inRange(1, 4);
      try {
        put(*rc::gen::inRange(1, 20), replicas);
      } catch (const Error&) {
        RC_DISCARD("too big");
      }
      RC_ASSERT(min_replicas() == std::min<std::uint32_t>(replicas, count));
      RC_ASSERT(oracle.violations.empty());
    }
  };
  EXPECT_TRUE(rc::check([] { Trial().check(); }));
}

}  // namespace
}  // namespace warmgrid::test
