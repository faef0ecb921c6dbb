// Large values from peer to peer. The simulated driver holds every answer against the one right tree.
#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

class ValueTrees : public Cores {
 public:
  explicit ValueTrees(std::uint64_t seed = 1) : Cores(seed) {}
  void TestBody() override {}

  RoundReport sum(const std::function<void()>& meanwhile = {}) {
    const RoundReport report =
        round(data_,
              {.order = {.salt = ++salt_, .task_micros = 500, .result_bytes = value_bytes},
               .padding = value_bytes,
               .folds = true,
               .is_hashed = hashes_},
              meanwhile);
    EXPECT_TRUE(!report.error && report.failures.empty());
    return report;
  }
  // Returns the time of a direct round. The rounds that try both ways are over then.
  Duration warm_up(std::size_t shards) {
    data_ = put(shards, 3);
    sum();
    const Duration direct = sum().took;
    sum();
    sum();
    return direct;
  }
  std::uint64_t passed_in_a_round() {
    const std::uint64_t before = oracle.values_between_peers;
    sum();
    return oracle.values_between_peers - before;
  }
  void expect_nothing_kept() {
    run_for(1min);
    for (const PeerHost& peer : peers) EXPECT_EQ(peer.values(), 0) << peer.name();
  }

  void churn(sim::Random random) {
    join_many(12);
    const Duration direct = warm_up(12 + random.below(60));
    for (int i = 0; i < 6; ++i) {
      PeerHost& victim = peers[random.below(peers.size())];
      const auto fault = [&victim, kind = random.below(5)] {
        if (kind == 0) victim.stop(false);
        if (kind == 1) victim.stop(true);
        if (kind == 2) victim.pause("its owner is here");
        if (kind == 3) victim.kill_workers();
        if (kind == 4) victim.set_workers_frozen(true);
      };
      const Duration when = random.between({}, direct / 2);
      EXPECT_LT(sum([&] { timeline.after(when, fault); }).took, 2 * direct + 500ms);
      run_for(direct);
      victim.start();
      victim.pause("");
      victim.set_workers_frozen(false);
      run_for(random.between({}, 3s));
    }
    EXPECT_GT(oracle.values_between_peers, 60);
    expect_nothing_kept();
    TearDown();
  }

 protected:
  static constexpr std::uint32_t value_bytes = 256 * KiB;
  Handle data_;
  std::uint64_t salt_ = 0;
  bool hashes_ = false;
};

TEST_F(ValueTrees, OneResultReachesTheDriverAndSooner) {
  join_many(16);
  const Duration direct = warm_up(64);
  const RoundReport report = sum();
  EXPECT_EQ(report.results, 1);
  EXPECT_LT(report.took, direct);
  EXPECT_GE(passed_in_a_round(), 14 + 15);
  expect_nothing_kept();
}

TEST_F(ValueTrees, ASmallPoolTakesTheDirectWay) {
  join_many(7);
  warm_up(64);
  EXPECT_EQ(oracle.values_between_peers, 0);
}

TEST_F(ValueTrees, TheyAreGivenUpWherePeersUploadSlowly) {
  join_many(16, {.line = {.up = 1e6}});
  warm_up(16);
  EXPECT_GT(oracle.values_between_peers, 0);
  EXPECT_EQ(passed_in_a_round(), 0);
}

TEST_F(ValueTrees, PeersThatCannotBeDialledFetchFromThoseThatCan) {
  join_many(8);
  join_many(8, {.line = {.behind_nat = true}});
  warm_up(64);
  EXPECT_GE(oracle.values_between_peers, 2 * 14);
  expect_nothing_kept();
}

TEST_F(ValueTrees, UntrustedPeersPassOnOnlyWhatIsHashed) {
  trusts_peers_ = false;
  join_many(16);
  warm_up(16);
  EXPECT_EQ(oracle.values_between_peers, 0);
  hashes_ = true;
  data_ = put(16, 3, "other");
  for (int i = 0; i < 4; ++i) sum();
  EXPECT_EQ(oracle.values_between_peers, 2 * 14);
}

TEST_F(ValueTrees, TheDriversLineCountsInTheChoice) {
  join_many(16, {.line = {.up = 10e6}});
  sim::DriverHost& far = add_driver("far", {.up = 1e6, .down = 1e6});
  far.start();
  std::optional<Handle> own;
  far.put("own", make_shards(16, KiB), 2,
          [&](std::optional<Handle> made, const std::string&) { own = std::move(made); });
  ASSERT_TRUE(run_until([&] { return own.has_value(); }, 1h));
  run_for(5s);
  std::optional<RoundReport> report;
  for (int i = 0; i < 8; ++i) {
    report.reset();
    far.round(*own,
              {.order = {.salt = ++salt_, .task_micros = 500, .result_bytes = value_bytes}, .folds = true},
              [&](const RoundReport& done) { report = done; });
    ASSERT_TRUE(run_until([&] { return report.has_value(); }, 1h));
  }
  EXPECT_EQ(report->results, 1);
}

TEST(ValueTreesUnderChurn, KeepTheBitsAndLeaveNothingBehind) {
  for (std::uint64_t seed = 1; seed <= 15; ++seed) ValueTrees(seed).churn(sim::Random(seed, 1));
}

}  // namespace
}  // namespace warmgrid::test
