// Whole rounds through relays, and relays that fail.
#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

class Tree : public Cores {
 protected:
  Tree() : Cores(1, {.tree_peers = 8}) {
    join_many(12);
    join_many(12, {.line = {.behind_nat = true}});
    data_ = put(96);
    run_for(3s);
    for (int i = 0; i < 3; ++i) quiet_ = round(data_).took;
  }

  PeerHost& relay() { return *std::ranges::max_element(peers, {}, &PeerHost::children); }
  // The longest of some rounds, of which the first meets the fault.
  Duration stall_of(const std::function<void()>& fault) {
    Duration longest{};
    for (int i = 0; i < 8; ++i) {
      const RoundReport report = round(data_, tasks_of(2ms), i == 0 ? fault : nullptr);
      EXPECT_TRUE(!report.error && report.failures.empty());
      longest = std::max(longest, report.took);
    }
    return longest - quiet_;
  }
  std::uint64_t relayed_in_a_round() {
    const std::uint64_t before = oracle.frames_relayed;
    round(data_);
    return oracle.frames_relayed - before;
  }

  Handle data_;
  Duration quiet_{};
};

TEST_F(Tree, MostPeersGetTheirRoundsFromARelayThatCanBeReached) {
  EXPECT_GE(relayed_in_a_round(), 20);
  for (const PeerHost& peer : peers) EXPECT_TRUE(peer.children() == 0 || !peer.line().behind_nat);
  EXPECT_LT(quiet_, 15ms);
  EXPECT_LT(stall_of(nullptr), 2ms);
  EXPECT_EQ(status().backup_tasks(), 0);
}

TEST_F(Tree, ARelayThatDiesOrPausesCostsLittle) {
  EXPECT_LT(stall_of([&] { relay().stop(false); }), 25ms);
  run_for(3s);
  EXPECT_LT(stall_of([&] { relay().pause("its owner is here"); }), 25ms);
  run_for(3s);
  round(data_);
  EXPECT_GE(relayed_in_a_round(), 18);
}

TEST_F(Tree, ARelayThatFreezesCostsOneRoundAMoment) {
  EXPECT_LT(stall_of([&] { relay().freeze(); }), 80ms);
  EXPECT_LT(round(data_).took, quiet_ + 10ms);
}

TEST_F(Tree, ARelayThatGarblesChangesNothingAndIsReplaced) {
  PeerHost& liar = relay();
  EXPECT_LT(stall_of([&] { liar.garbles_relayed = true; }), 60ms);
  run_for(15s);
  EXPECT_EQ(liar.children(), 0);
  EXPECT_LT(stall_of(nullptr), 12ms);
}

}  // namespace
}  // namespace warmgrid::test
