// Results on credit: large ones wait at the peers for their driver, and drivers share a slow line.
#include "tests/cores/test_world.hpp"

namespace warmgrid::test {
namespace {

constexpr std::uint32_t large_bytes = 100'000;

class Flow : public Cores {
 public:
  explicit Flow(std::uint64_t seed = 1) : Cores(seed) {}
  void TestBody() override {}

  struct Peaks {
    std::size_t at_coordinator = 0;  // results
    std::uint64_t ahead = 0;         // tasks that had run when the first second ended
    Duration took{};
  };
  // The driver's line carries ten results a second.
  Peaks take_slowly(std::uint64_t task_micros, std::uint32_t window,
                    const std::function<void()>& meanwhile = {}) {
    sim::DriverHost& slow = add_driver("slow", {.down = 10 * large_bytes});
    slow.start();
    const Handle data = put_by(slow, "d", 96);
    const std::size_t stored = coordinator.blob_count();
    const std::uint64_t tasks_before = oracle.tasks_run;
    std::optional<RoundReport> report;
    slow.round(data,
               {.order = {.task_micros = task_micros, .result_bytes = large_bytes}, .result_window = window},
               [&](const RoundReport& done) { report = done; });
    Peaks peaks;
    timeline.after(1s, [&] { peaks.ahead = oracle.tasks_run - tasks_before; });
    if (meanwhile) timeline.after(2s, meanwhile);
    const auto is_over = [&] {
      peaks.at_coordinator = std::max(peaks.at_coordinator, coordinator.blob_count() - stored);
      return report.has_value();
    };
    EXPECT_TRUE(run_until(is_over, 10min));
    EXPECT_TRUE(!report.value().error && report->failures.empty());
    EXPECT_EQ(report->results, 96);
    peaks.took = report->took;
    return peaks;
  }

  void churn(sim::Random random) {
    join_many(4);
    take_slowly(100, 1 + random.below(8 * large_bytes), [&] {
      PeerHost& victim = peers[random.below(peers.size())];
      random.chance(0.5) ? victim.stop(false) : victim.set_workers_frozen(true);
      if (random.chance(0.5)) return;
      coordinator.stop(false);
      coordinator.start();
    });
    TearDown();
  }

 protected:
  Handle put_by(sim::DriverHost& driver, const std::string& name, std::size_t shards) {
    std::optional<Handle> data;
    driver.put(name, make_shards(shards, KiB), 2,
               [&](std::optional<Handle> made, const std::string&) { data = std::move(made); });
    EXPECT_TRUE(run_until([&] { return data.has_value(); }, 1min));
    run_for(10s);
    return data.value();
  }
};

TEST_F(Flow, ASlowDriverHoldsBackThePeersAndMakesNoneLate) {
  join_many(3);
  const Peaks peaks = take_slowly(100, 4 * large_bytes);
  EXPECT_LE(peaks.at_coordinator, 10);
  EXPECT_LT(peaks.ahead, 50);
  EXPECT_LT(peaks.took, 12s);
  EXPECT_EQ(status().backup_tasks(), 0);
}

TEST_F(Flow, ResultsThatALatePeerRepeatsAreFreedAtOnce) {
  join_many(3);
  const Peaks peaks = take_slowly(100, 4 * large_bytes, [&] {
    peers[0].set_workers_frozen(true);
    timeline.after(1s, [&] { peers[0].set_workers_frozen(false); });
  });
  EXPECT_GT(status().backup_tasks(), 0);
  EXPECT_LE(peaks.at_coordinator, 16);
}

TEST_F(Flow, WithNoWindowAllResultsWaitAtTheCoordinator) {
  join_many(3);
  EXPECT_GT(take_slowly(100, 0).at_coordinator, 80);
}

TEST_F(Flow, LongTasksDoNotWaitForTheirTurn) {
  join_many(3);
  EXPECT_LT(take_slowly(1'000'000, large_bytes).took, 42s);
}

TEST(FlowOverSeeds, HeldResultsOutliveLostPeersAndCoordinators) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    Flow(seed).churn({seed, 1});
  }
}

TEST_F(Flow, OneDriversResultsDoNotDelayAnothersOnASlowLine) {
  join_many(2, {.line = {.latency = 30ms, .up = 1.25e6, .down = 1.25e6}});
  sim::DriverHost& other = add_driver("other");
  other.start();
  const Handle mine = put_by(driver_, "mine", 4);
  const Handle theirs = put_by(other, "theirs", 600);
  round(mine);
  const Duration alone = round(mine).took;
  for (const std::uint32_t bytes : {2000, 60'000}) {
    bool is_over = false;
    other.round(theirs, {.order = {.task_micros = 10, .result_bytes = bytes}},
                [&](const RoundReport&) { is_over = true; });
    run_for(300ms);
    EXPECT_LT(round(mine).took, 3 * alone) << bytes;
    EXPECT_FALSE(is_over);
    EXPECT_TRUE(run_until([&] { return is_over; }, 30s));
  }
}

}  // namespace
}  // namespace warmgrid::test
