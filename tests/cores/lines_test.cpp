// Peers that are far away, on slow lines, or silent.
#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

class Lines : public Cores {
 protected:
  Duration settled_round(const Handle& data, Duration task) {
    for (int i = 0; i < 12; ++i) round(data, tasks_of(task));
    return round(data, tasks_of(task)).took;
  }
  Duration time_put(const std::string& name, std::uint32_t replicas) {
    const Time start = timeline.now();
    put(96, replicas, name);
    return timeline.now() - start;
  }
};

TEST_F(Lines, AFarPeerGetsWorkOnlyWhereThatEndsTheRoundSooner) {
  join_many(2);
  const Handle data = put(24, 3);
  const Duration quick = settled_round(data, 200us);
  const Duration slow = settled_round(data, 100ms);
  join({.line = {.latency = 25ms}});
  run_for(30s);
  EXPECT_LT(settled_round(data, 200us), quick * 3 / 2);
  EXPECT_LT(settled_round(data, 100ms), slow * 4 / 5);
  EXPECT_LT(settled_round(data, 200us), quick * 3 / 2);
}

TEST_F(Lines, APutDoesNotWaitForAPeerOnASlowLine) {
  join_many(3, {.line = {.up = 6e6, .down = 6e6}});
  const Duration one = time_put("a", 1);
  const Duration two = time_put("b", 2);
  join({.line = {.up = 125e3, .down = 125e3}});
  EXPECT_LT(time_put("c", 1), one * 3 / 2);
  EXPECT_LT(time_put("d", 2), two * 3 / 2);
}

TEST_F(Lines, AFrozenPeerStallsARoundBriefly) {
  join_many(3);
  const Handle data = put(12);
  const Duration quiet = settled_round(data, 2ms);
  EXPECT_LT(round(data, tasks_of(2ms), [&] { peers[0].set_workers_frozen(true); }).took, quiet + 50ms);
}

TEST_F(Lines, WhatOnlyASilentPeerHoldsIsCopiedAtOnce) {
  join_many(2);
  const Handle data = put(64, 1);
  settled_round(data, 2ms);
  EXPECT_LT(round(data, tasks_of(2ms), [&] { peers[0].stop(true); }).took, 2s);
}

TEST_F(Lines, AMomentsSilenceMovesNothing) {
  join_many(2);
  const Handle data = put(8, 1);
  settled_round(data, 2ms);
  const std::uint64_t moved = bytes_moved();
  timeline.after(300ms, [&] { peers[0].set_workers_frozen(false); });
  EXPECT_GT(round(data, tasks_of(2ms), [&] { peers[0].set_workers_frozen(true); }).took, 300ms);
  run_for(5s);
  EXPECT_EQ(bytes_moved(), moved);
}

}  // namespace
}  // namespace warmgrid::test
