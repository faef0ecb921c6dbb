// The owner's commands and preferences, on a running agent.

#include "peer/platform/control_socket.hpp"
#include "tests/peer/volunteering.hpp"

namespace warmgrid::test {
namespace {

namespace fs = std::filesystem;

class Owner : public Volunteering {
 protected:
  void write_state(const std::string& text) const {
    fs::permissions(pc_.home().write(pc_.folder() / "state.json", text), fs::perms{0644});
  }
};

TEST_F(Owner, StatusShowsWhatRunsAndTheContributionLasts) {
  ASSERT_NO_FATAL_FAILURE(start_alone());
  const Workload work(grid_.connect(), {.replicas = 1});
  ASSERT_TRUE(work.sums_right());
  EXPECT_THAT(
      pc_.run({"status"}).out,
      testing::ContainsRegex(
          "volunteer is ready.*for user, on \"floats\".*192.0 KiB.*12 shards.*Contributed +12 tasks"));
  EXPECT_TRUE(eventually([&] { return pc_.status()["workers"][0]["memory"] > 0; }));
  EXPECT_EQ(fs::status(pc_.folder() / "control").permissions(), fs::perms{0600});

  ::kill(pc_.agent().pid(), SIGTERM);
  EXPECT_EQ(pc_.agent().wait().status, 0);
  EXPECT_THAT(pc_.run({"status"}).out, testing::ContainsRegex("not running.*12 tasks"));
  ASSERT_NO_FATAL_FAILURE(start());
  ASSERT_TRUE(work.sums_right());
  EXPECT_EQ(pc_.status()["contribution"]["tasks"], 24);
}

TEST_F(Owner, RoundsGoOnElsewhereDuringAPauseAndResumingFetchesNothing) {
  ASSERT_NO_FATAL_FAILURE(start());
  const Workload work(grid_.connect());
  ASSERT_TRUE(work.sums_right());
  const std::uint64_t fetched = pc_.in_grid().bytes_fetched;
  Future<float> under_way = work.start_sum(200);
  ASSERT_TRUE(eventually([&] { return pc_.status()["workers"][0]["tasks"] > 0; }));
  EXPECT_THAT(pc_.run({"pause"}).err, HasSubstr("paused until `warmgrid-peer resume`"));
  EXPECT_THAT(pc_.status()["workers"], IsEmpty());
  EXPECT_TRUE(work.is_right(under_way.get()));
  ASSERT_TRUE(pc_.becomes("paused", "its owner has paused it"));
  const std::uint64_t tasks = pc_.in_grid().tasks;
  EXPECT_TRUE(work.sums_right());
  EXPECT_EQ(pc_.in_grid().tasks, tasks);

  EXPECT_EQ(pc_.run({"resume"}).status, 0);
  EXPECT_TRUE(eventually([&] { return work.sums_right() && pc_.in_grid().tasks > tasks; }));
  EXPECT_EQ(pc_.in_grid().bytes_fetched, fetched);
  EXPECT_EQ(pc_.in_grid().shards, 12);
}

TEST_F(Owner, APauseOutlastsARestartAndEndsOnTime) {
  EXPECT_THAT(pc_.run({"pause", "2h"}).err, HasSubstr("not running, and paused until 20"));
  pc_.start();
  EXPECT_TRUE(pc_.becomes("paused"));
  EXPECT_EQ(pc_.run({"pause", "soon"}).status, 2);
  EXPECT_EQ(pc_.run({"pause", "1s"}).status, 0);
  EXPECT_TRUE(pc_.becomes("ready"));
}

class DamagedState : public Owner, public testing::WithParamInterface<std::string> {
 protected:
  void damage() const {
    const fs::path file = pc_.folder() / "state.json";
    std::string text = read_file(file, MiB);
    if (GetParam() == "empty") text.clear();
    if (GetParam() == "cut") text.resize(text.size() / 2);
    if (GetParam() == "changed") {
      nlohmann::json json = nlohmann::json::parse(text);
      json["paused_until"] = 1;
      text = json.dump();
    }
    write_state(text);
    if (GetParam() == "missing") fs::remove(file);
  }
};
INSTANTIATE_TEST_SUITE_P(Owner, DamagedState, testing::Values("empty", "cut", "changed", "missing"),
                         [](const auto& test) { return test.param; });

TEST_P(DamagedState, NeitherLiftsAPauseNorMakesOne) {
  ASSERT_EQ(pc_.run({"pause"}).status, 0);
  damage();
  pc_.start();
  ASSERT_EQ(pc_.status()["paused"], "its owner has paused it");

  ASSERT_EQ(pc_.run({"resume"}).status, 0);
  ::kill(pc_.agent().pid(), SIGTERM);
  pc_.agent().wait();
  damage();
  start();
}

TEST_F(Owner, AnOlderFolderKeepsItsPauseAndPausesIfThatCannotBeRead) {
  const auto leave_only_state = [&](const std::string& text) {
    for (const auto& file : fs::directory_iterator(pc_.folder())) {
      if (file.path().filename().string().starts_with("pause-")) fs::remove(file);
    }
    write_state(text);
  };
  leave_only_state(R"({"format": 1, "since": 1, "paused_until": 9223372036854775807, "contribution": {},
                  "refusal": "", "disk_share": 0})");
  pc_.start();
  ASSERT_EQ(pc_.status()["paused"], "its owner has paused it");
  ASSERT_TRUE(eventually([&] { return fs::exists(pc_.folder() / "pause-until-9223372036854775807"); }));
  kill_now(pc_.agent().pid());

  leave_only_state("{");
  for (int run = 0; run < 2; ++run) {
    pc_.start();
    EXPECT_TRUE(pc_.becomes("paused", "state.json was damaged"));
    EXPECT_THAT(pc_.run({"status"}).out, HasSubstr("`warmgrid-peer resume`, since state.json was damaged"));
    ::kill(pc_.agent().pid(), SIGTERM);
    pc_.agent().wait();
  }
  EXPECT_THAT(pc_.run({"resume"}).err, Not(HasSubstr("damaged")));
  start();
}

TEST_F(Owner, ARefusalThatMayEndIsShownAndIsNoRevocation) {
  grid_.ok({"down"});
  const std::string why = "the coordinator speaks protocol version 9";
  const nlohmann::json state{{"format", 1},     {"since", 1},     {"paused_until", 0},
                             {"disk_share", 0}, {"refusal", why}, {"contribution", nlohmann::json::object()}};
  write_state(state.dump());
  const auto agent = pc_.launch({"run", "--no-listen", "--sysfs", pc_.home() / "sys"});
  ASSERT_TRUE(eventually([&] { return pc_.status()["running"]; }));
  EXPECT_EQ(pc_.status()["refusal"], why);
  EXPECT_THAT(pc_.run({"status"}).out, HasSubstr("is waiting to be let in: " + why));
  EXPECT_THAT(pc_.run({"leave"}).err, HasSubstr("could not be told"));
}

TEST_F(Owner, SavedPreferencesTakeEffectAndAMistakeCostsNothing) {
  ASSERT_NO_FATAL_FAILURE(start());
  const Workload work(grid_.connect(), {.shards = 8, .shard_bytes = MiB});
  pc_.prefer("disk = '3MiB'\nbandwidth = '1MiB/s'");
  EXPECT_TRUE(
      eventually([&] { return pc_.in_grid().shards == 3 && pc_.status()["shard_bytes"] == 3 * MiB; }));
  EXPECT_TRUE(work.sums_right());

  pc_.prefer("\ndisk = 20");
  EXPECT_TRUE(eventually([&] {
    return pc_.run({"status"}).err.find("preferences.toml:2: disk: give it a unit") != std::string::npos;
  }));
  EXPECT_EQ(pc_.status()["limits"]["shard_bytes"], 3 * MiB);
  EXPECT_TRUE(pc_.becomes("ready"));
  pc_.start();
  EXPECT_TRUE(pc_.becomes("paused", "its preferences have a mistake"));
  EXPECT_EQ(pc_.in_grid().shards, 3);

  const std::time_t now = std::time(nullptr);
  const long hour = now / 3600 % 24;
  pc_.prefer(fmt::format("hours = ['{}:00-{}:00']", (hour + 3) % 24, (hour + 5) % 24));
  EXPECT_TRUE(pc_.becomes("paused", "hours"));
  pc_.prefer("pause_below_memory = '100%'");
  EXPECT_TRUE(pc_.becomes("paused", "other programs need the memory"));
  pc_.prefer("pause_below_memory = '0%'");
  EXPECT_TRUE(eventually([&] { return pc_.in_grid().shards == 8; }));
}

TEST_F(Owner, ItBacksOffWhenOtherProgramsNeedTheCpu) {
  pc_.prefer(
      fmt::format("pause_above_cpu = '{}%'", 10.0 / static_cast<double>(::sysconf(_SC_NPROCESSORS_ONLN))));
  const Process busy({"sh", "-c", "while :; do :; done"});
  pc_.start();
  EXPECT_TRUE(pc_.becomes("paused", "other programs need the CPU"));
}

// A slow machine only makes it take longer, which passes.
TEST_F(Owner, BandwidthIsHeldToBothWays) {
  pc_.prefer("bandwidth = '1MiB/s'");
  ASSERT_NO_FATAL_FAILURE(start_alone());
  auto start = std::chrono::steady_clock::now();
  const Workload work(grid_.connect(), {.shards = 3, .shard_bytes = MiB, .replicas = 1});
  EXPECT_GT(std::chrono::steady_clock::now() - start, 2500ms);

  start = std::chrono::steady_clock::now();
  EXPECT_EQ(work.data.run<std::string>(work.app.op("echo"), 0, std::string(MiB, 'x')).size(), MiB + 1);
  EXPECT_GT(std::chrono::steady_clock::now() - start, 1700ms);

  // Each of these fits in a control message, and comes back three times.
  start = std::chrono::steady_clock::now();
  for (int i = 0; i < 8; ++i) work.data.map<std::string>(work.app.op("echo"), std::string(60'000, 'x'));
  EXPECT_GT(std::chrono::steady_clock::now() - start, 1200ms);
}

TEST_F(Owner, ASlowLineHoldsUpNobodyElse) {
  pc_.prefer("bandwidth = '32KiB/s'");
  ASSERT_NO_FATAL_FAILURE(start());
  const Workload work(grid_.connect(), {.shards = 8, .shard_bytes = 4 * MiB});
  EXPECT_TRUE(work.sums_right());
  EXPECT_LT(pc_.in_grid().shards, 8);
}

TEST_F(Owner, LosingThePreferencesLiftsNoLimit) {
  pc_.prefer("pause_below_memory = '100%'");
  pc_.start();
  fs::remove(pc_.folder() / "preferences.toml");
  EXPECT_TRUE(eventually([&] { return !pc_.status()["preferences_error"].get<std::string>().empty(); }));
  EXPECT_EQ(pc_.status()["paused"], "other programs need the memory");
}

TEST_F(Owner, StatusTellsOfTheGridsDecisions) {
  ASSERT_NO_FATAL_FAILURE(start());
  grid_.ok({"peer", "drain", Volunteer::name});
  EXPECT_TRUE(eventually([&] { return pc_.status()["standing"] == "drained"; }));
  grid_.ok({"keys", "revoke", Volunteer::name});
  EXPECT_EQ(pc_.agent().wait().status, 2);
  EXPECT_THAT(pc_.run({"status"}).out, HasSubstr("shut out of the grid: this key is revoked"));
  EXPECT_THAT(pc_.run({"leave"}).err, Not(HasSubstr("could not be told")));
}

TEST_F(Owner, JoiningRefusesAFolderWhoseFilesLeavingWouldRemove) {
  fs::create_directories(pc_.home() / "work/log");
  EXPECT_THAT(pc_.run({"join", "unread", "--dir", pc_.home() / "work"}).err, HasSubstr("log is in the way"));
}

TEST_F(Owner, LeavingRemovesEverythingAndFreesTheName) {
  ASSERT_NO_FATAL_FAILURE(start());
  const Workload work(grid_.connect());
  ASSERT_TRUE(work.sums_right());
  EXPECT_THAT(pc_.run({"leave"}).err,
              testing::AllOf(HasSubstr("has left"), Not(HasSubstr("could not be told"))));
  EXPECT_EQ(pc_.agent().wait().status, 0);
  EXPECT_FALSE(fs::exists(pc_.folder()));
  EXPECT_TRUE(eventually([&] { return grid_.status().peers.size() == 1; }));
  EXPECT_TRUE(work.sums_right());
  EXPECT_EQ(pc_.run({"status"}).status, 2);

  // With no agent running, and a file of the owner's in the folder.
  pc_.join();
  pc_.home().write(pc_.folder() / "thesis.tex", "mine");
  EXPECT_THAT(pc_.run({"leave"}).err,
              testing::AllOf(HasSubstr("has left"), Not(HasSubstr("could not be told"))));
  EXPECT_TRUE(eventually([&] { return grid_.status().peers.size() == 1; }));
  EXPECT_EQ(std::distance(fs::directory_iterator(pc_.folder()), {}), 1);
}

TEST_F(Owner, InstallWritesAUnitAndLeaveRemovesIt) {
  const auto systemctl = [&](const std::string& script) {
    fs::permissions(pc_.home().write("bin/systemctl", "#!/bin/sh\n" + script), fs::perms{0755});
  };
  const fs::path unit = pc_.home() / ".config/systemd/user/warmgrid-peer.service";
  systemctl("exit 1");
  EXPECT_THAT(pc_.run({"install"}).err, HasSubstr("`systemctl --user` does not work here"));
  EXPECT_FALSE(fs::exists(unit));

  systemctl(R"(echo "$*" >>"$HOME/calls")");
  ASSERT_EQ(pc_.run({"install"}).status, 0);
  EXPECT_THAT(read_file(unit, MiB),
              HasSubstr(fmt::format("run --dir \"{0}\" --log \"{0}/log\"\n", pc_.folder().string())));
  EXPECT_THAT(read_file(pc_.home() / "calls", MiB),
              testing::ContainsRegex("enable warmgrid-peer.service\n.*restart warmgrid-peer.service"));

  const fs::path odd = pc_.home() / "100% \"$mine\"";
  fs::rename(pc_.folder(), odd);
  ASSERT_EQ(pc_.run({"install", "--dir", odd}).status, 0);
  EXPECT_THAT(run({"grep", "-r", "ExecStart", unit.parent_path()}).out,
              HasSubstr(R"(/100%% \"$$mine\"" --log)"));
  ASSERT_EQ(pc_.run({"uninstall", "--dir", odd}).status, 0);
  fs::rename(odd, pc_.folder());
  ASSERT_EQ(pc_.run({"leave"}).status, 0);
  EXPECT_TRUE(fs::is_empty(unit.parent_path()));
}

}  // namespace
}  // namespace warmgrid::test
