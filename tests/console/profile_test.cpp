#include <nlohmann/json.hpp>

#include "protocol/messages/limits.hpp"
#include "tests/e2e/grid/grid_app.hpp"
#include "tests/e2e/grid/workload.hpp"
#include "tests/support/sizes.hpp"

namespace warmgrid::test {
namespace {

using Json = nlohmann::json;

class Profile : public testing::Test {
 protected:
  [[nodiscard]] std::unique_ptr<Process> start(Words flags, const Words& work) const {
    flags.insert(flags.begin(), {"profile", "-o", grid_.files() / "p.html"});
    flags.insert(flags.end(), {"--", built("tests/bin/grid_driver"), built("tests/bin/grid_app"), "floats"});
    flags.insert(flags.end(), work.begin(), work.end());
    return grid_.start(flags);
  }
  [[nodiscard]] Json report() const {
    const std::string page = read_file(grid_.files() / "p.html", 16 * MiB);
    const std::size_t from = page.find('{', page.find("<script id=\"data\""));
    return Json::parse(page.substr(from, page.find("</script>", from) - from));
  }
  [[nodiscard]] Json trace() const {
    return Json::parse(read_file(grid_.files() / "p.trace.json", GiB)).at("traceEvents");
  }

  LocalGrid grid_{{"--peers", "3", "--cpus", "1"}};
};

// Times are held only to bounds that a slow machine cannot break.
TEST_F(Profile, NamesTheSlowPeerAndAccountsForTheTime) {
  ASSERT_TRUE(mark(grid_.peer(2).pid));
  const Workload work(grid_.connect(), {.replicas = 1});
  const Finished run = start({}, {"slow_if_marked", "40", "10", "1"})->wait();
  EXPECT_EQ(run.out, "done\n");
  EXPECT_THAT(run.err, testing::ContainsRegex("10 rounds on 3 peers.*\npeer-2 held rounds up"));
  const Json data = report();
  EXPECT_EQ(data["peers"][0]["name"], "peer-2");
  EXPECT_EQ(data["peers"][0]["tasks"], 40);
  EXPECT_GT(data["peers"][0]["memory"], 0);
  EXPECT_FALSE(data["peers"][1]["culprit"] || data["peers"][2]["culprit"]);
  double parts = 0;
  for (int phase = 0; phase < 4; ++phase) parts += data["phases"][phase]["total"].get<double>();
  EXPECT_NEAR(parts, data["phases"][4]["total"], 1e-3);
  EXPECT_GE(data["phases"][2]["p50"], 0.159);
  EXPECT_GE(data["phases"][3]["min"], 0.012);

  // On each thread of the trace, slices nest or follow one another.
  std::map<std::pair<int, int>, std::vector<std::int64_t>> open;
  int computing = 0;
  for (const Json& event : trace()) {
    if (event["ph"] != "X") continue;
    auto& ends = open[{event["pid"], event["tid"]}];
    const std::int64_t from = event["ts"];
    while (!ends.empty() && ends.back() <= from) ends.pop_back();
    const std::int64_t to = from + event["dur"].get<std::int64_t>();
    EXPECT_TRUE(ends.empty() || to <= ends.back()) << event;
    ends.push_back(to);
    computing += event["name"] == "compute" ? 1 : 0;
  }
  EXPECT_EQ(computing, 30);
}

TEST_F(Profile, MarksALostPeerAndOutlastsItsCommand) {
  const Workload work(grid_.connect());
  const auto running = start({}, {"sum", "100", "10", "0"});
  ASSERT_TRUE(eventually([&] { return grid_.status().tasks > 12; }));
  const pid_t victim = grid_.peer(3).pid;
  ::kill(victim, SIGSTOP);
  EXPECT_TRUE(eventually([&] { return grid_.peer(3).state == "suspect"; }));
  kill_now(victim);
  EXPECT_THAT(running->wait().err, testing::HasSubstr("peer-3 held rounds up: it was lost or late"));
  EXPECT_THAT(report()["marks"].dump(), testing::HasSubstr(R"("peer":"peer-3","text":"peer-3 is gone)"));
  EXPECT_THAT(trace().dump(), testing::HasSubstr("peer-3 is gone"));

  const Finished failed = start({}, {"no_such_operation", "0", "1", "0"})->wait();
  EXPECT_EQ(failed.status, 3);
  EXPECT_EQ(report()["status"], 3);
  const std::uint64_t tasks = grid_.status().tasks;
  const auto endless = start({}, {"sum", "10", "100000", "0"});
  ASSERT_TRUE(eventually([&] { return grid_.status().tasks > tasks + 24; }));
  ::kill(endless->pid(), SIGTERM);
  EXPECT_EQ(endless->wait().status, 128 + SIGTERM);
  EXPECT_EQ(report()["status"], 128 + SIGTERM);
  EXPECT_THAT(grid_.run({"profile", "-o", grid_.files() / "p.html", "--", "true"}).err,
              testing::HasSubstr("finished no round"));
  if (is_sanitized) return;  // ThreadSanitizer turns vfork into fork, which hides why a start has failed
  EXPECT_EQ(grid_.run({"profile", "-o", grid_.files() / "p.html", "--", "/no/such/program"}).status, 2);
}

TEST_F(Profile, ScaleKeepsEachRunToItsPeersAndPutsTheGridBack) {
  const Workload work(grid_.connect(), {.replicas = 1});
  EXPECT_THAT(start({"--scale", "1,4"}, {"sum", "0", "1", "0"})->wait().err,
              testing::HasSubstr("the grid has 3 ready"));
  ASSERT_EQ(start({"--scale", "2,1"}, {"sum", "20", "3", "0"})->wait().out, "done\ndone\n");
  const GridStatus status = grid_.status();
  EXPECT_EQ(status.peers[0].tasks, 3 * 12 + 3 * 6);
  EXPECT_EQ(status.peers[1].tasks, 3 * 6);
  EXPECT_EQ(status.peers[2].tasks, 0);
  const Json scale = report()["scale"];
  EXPECT_GE(scale[0]["seconds"], 0.24);
  EXPECT_DOUBLE_EQ(scale[1]["efficiency"],
                   scale[0]["seconds"].get<double>() / scale[1]["seconds"].get<double>() / 2);
  EXPECT_TRUE(eventually([&] { return grid_.status().total(&GridStatus::Peer::shards) == 12; }));
  EXPECT_TRUE(work.sums_right());
}

}  // namespace
}  // namespace warmgrid::test
