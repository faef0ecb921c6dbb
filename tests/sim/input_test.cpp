// Scenario files, flags and traces.
#include "sim/faults.hpp"
#include "sim/input/settings.hpp"
#include "sim/input/traces.hpp"
#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"

namespace warmgrid::test {
namespace {

using namespace sim;

class SimInput : public testing::Test {
 protected:
  // As "0-10 20-/5-15/30": each host's up times in seconds, then the length.
  std::string trace(std::string_view content) {
    const Recording recording = read_trace(files_.write("trace", content));
    std::string text;
    for (const auto& host : recording.trace.hosts) {
      for (const Trace::Interval& up : host) {
        text += std::to_string(up.begin / 1s) + '-' +
                (up.end > recording.length ? "" : std::to_string(up.end / 1s)) + ' ';
      }
      if (!host.empty()) text.pop_back();
      text += '/';
    }
    return text + std::to_string(recording.length / 1s);
  }
  Scenario scenario(std::string_view toml, const Values& flags = {}) {
    return build_scenario(read_scenario_file(files_.write("s.toml", toml)), flags);
  }

  Scratch files_;
};

TEST_F(SimInput, TheThreeTraceFormatsReadAlike) {
  const std::string expected = "0-10 20-/5-15/30";
  EXPECT_EQ(
      trace("100000,add,a\n105000,add,b\n110000,remove,a\n115000,remove,b\n120000,add,a\n130000,remove,a\n"),
      expected);
  EXPECT_EQ(trace("# hosts\n7 2  100 110  120 130\n8 1 105.0 115\n"), expected);
  EXPECT_EQ(
      trace("# event_id\tcomponent_id node_id platform_id node_name event_type event_start_time "
            "event_stop_time event_end_reason\n"
            "0 0 1 9 \"pc a\" 1 100 110 NULL\n1 0 1 9 a 0 110 120 NULL\n2\t0\t1\t9\ta\t1\t120\t130\tNULL\n"
            "3 0 2 9 b 1 105 112 NULL\n4 1 2 9 b 1 108 115 NULL\n5 0 2 9 b 1 125 125 NULL\n"),
      expected);
}

TEST_F(SimInput, ATraceAsPeopleSaveItReadsLikeACleanOne) {
  const std::string clean = "0,add,a\n5000,add,b\n10000,remove,a\n20000,remove,b\n";
  for (const char* variant :
       {"\357\273\2770,add,a\r\n5000,add,b\r\n\r\n,,\r\n10000,remove,a\r\n20000,remove,b",
        ",0,add,a,x\n,5000,add,b,y\n,10000,remove,a\n,20000,remove,b,z\n",
        "0,add,a\r5000,add,b\r10000,remove,a\r20000,remove,b\r",
        "Our PCs\n\ntime;event;node\n0;Join;a;\n5000,0; JOIN ;b;\n1e4;leave;\"a\";\n20000;leave;b;\n",
        "host\tTime (s)\tstate\na\t0\tup\nb\t20\tdown\nb\t5\tup\na\t10\tdown\n",
        "0,add,a\n1000,add,a\n5000,add,b\n10000,remove,a\n11000,remove,a\n20000,remove,b\n"}) {
    EXPECT_EQ(trace(variant), "0-10/5-/20") << variant;
  }
  EXPECT_EQ(trace(run({"gzip", "-c", files_.write("clean", clean)}).out), "0-10/5-/20");
  EXPECT_EQ(trace("0,add,a\n5000,remove,b\n9000,add,b\n"), "0-/0-5 9-/9")
      << "b was up before its first event";
}

TEST_F(SimInput, ABadTraceIsRefusedWithItsLine) {
  EXPECT_THAT([&] { trace("0,add,a\n\n5,reboot,a\n"); }, FailsWith("trace:3: \"reboot\" is neither"));
  EXPECT_THAT([&] { trace("0,ad,a\n5,add,b\n9,remove,b\n"); }, FailsWith("trace:1:"));
  EXPECT_THAT([&] { trace("0,add,a\n1,500,remove,a\n"); }, FailsWith("trace:2:"));
  EXPECT_THAT([&] { trace("0;add;a\n1.500;remove;a\n"); }, FailsWith("decimals or thousands"));
  EXPECT_THAT([&] { trace("1 1 0 10\n2 2 0 10\n"); }, FailsWith("trace:2:"));
  EXPECT_THAT([&] { trace("n/a,add,a\n5,add,b\n9,remove,b\n"); },
              FailsWith("trace:1: \"n/a\" is not a time"));
  EXPECT_THAT([&] { trace(",add,a\n5,add,b\n9,remove,b\n"); }, FailsWith("trace:1:"));
  EXPECT_THAT([&] { trace("1 1 10 5\n"); }, FailsWith("before it begins"));
  EXPECT_THAT([&] { trace("0,add,a\n"); }, FailsWith("covers no time"));
  EXPECT_THAT([&] { trace(""); }, FailsWith("empty"));
}

TEST_F(SimInput, FlagsOverrideTheFileWhichOverridesThePreset) {
  const Scenario read = scenario(
      "preset = \"condor\"\nhours = 2\n[pool]\npeers = 7\nupload = \"8Mbit\"\nlatency = \"0.5ms\"\n"
      "[work]\nreplicas = 3\n[availability]\ndown = [1, 2.5]\n",
      {{"peers", {"9", "--peers"}}});
  EXPECT_EQ(read.pool.peers, 9);
  EXPECT_EQ(read.pool.upload, 1e6);
  EXPECT_EQ(read.pool.latency, 500us);
  EXPECT_EQ(read.length, 2h);
  EXPECT_EQ(read.work.replicas, 3);
  EXPECT_EQ(std::get<Sessions>(read.availability).up.shape, 0.45);
  EXPECT_EQ(std::get<Sessions>(read.availability).down.scale_hours, 2.5);
}

TEST_F(SimInput, ATraceSetsThePoolAndBecomesDepartures) {
  files_.write("pcs.csv", "0,add,a\n5000,add,b\n10000,remove,a\n20000,add,a\n");
  const Scenario read = scenario("[availability]\ntrace = \"pcs.csv\"\n");
  EXPECT_EQ(read.pool.peers, 2);
  const std::vector<Fault> faults = plan_faults(read);
  ASSERT_EQ(faults.size(), 2);
  EXPECT_EQ(std::tuple(faults[0].kind, faults[0].peer, faults[0].length),
            std::tuple(Fault::Kind::absent, 1U, 5s));
  EXPECT_EQ(std::tuple(faults[1].at, faults[1].peer, faults[1].length), std::tuple(10s, 0U, 10s));
  EXPECT_THAT([&] { scenario("[pool]\npeers = 3\n[availability]\ntrace = \"pcs.csv\"\n"); },
              FailsWith("the trace has 2 hosts"));
}

TEST_F(SimInput, ABadScenarioIsRefusedWithItsLine) {
  EXPECT_THAT([&] { scenario("[pool]\npears = 3\n"); },
              FailsWith("s.toml:2: pears: there is no such setting"));
  EXPECT_THAT([&] { scenario("peers = 3\n"); }, FailsWith("belongs under [pool]"));
  EXPECT_THAT([&] { scenario("[pool]\npeers = -1\n"); },
              FailsWith("s.toml:2: peers: \"-1\" is not a whole number"));
  EXPECT_THAT([&] { scenario("[pool]\nmemory = 4GiB\n"); }, FailsWith("needs quotes"));
  EXPECT_THAT([&] { scenario("[pool]\nupload = \"20Mb\"\n"); }, FailsWith("bits or bytes"));
  EXPECT_THAT([&] { scenario("preset = \"skyp\"\n"); }, FailsWith("choose one of"));
  EXPECT_THAT([&] { scenario("[availability]\nup = [1, 1]\n"); }, FailsWith("give both"));
}

}  // namespace
}  // namespace warmgrid::test
