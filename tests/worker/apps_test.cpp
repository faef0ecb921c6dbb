#include <sys/wait.h>

#include <cstdlib>

#include "tests/worker/fake_peer.hpp"
#include "warmgrid/codec.hpp"
#include "worker/apps/exec/exec.hpp"

namespace warmgrid::test {
namespace {

using testing::HasSubstr;
using wire::Status;

TEST(CppApp, SeesItsShardAndGrant) {
  FakePeer peer(PROBE_APP);
  const auto slot = peer.attach(encode(std::vector{1.0, 2.0, 3.0, 4.0}), {Element::float64, 5, 100, 2, 16});
  using Description = std::tuple<std::uint32_t, std::uint64_t, std::uint64_t, std::uint64_t, Element,
                                 std::size_t, std::string>;
  EXPECT_EQ(decode<Description>(peer.result({"describe", {slot}, "", "script"})),
            Description(5, 100, 2, 16, Element::float64, 32, "script"));
  EXPECT_EQ(decode<double>(peer.result({"sum", {slot}, encode(0.5)})), 10.5);
}

TEST(CppApp, MistakesBecomeErrorsThatNameThem) {
  FakePeer peer(PROBE_APP);
  const auto floats = peer.attach("12345678", {Element::float32, 3});
  const auto sum = [&](std::uint32_t slot) { return peer.run({"sum", {slot}, encode(0.0)}); };
  EXPECT_THAT(sum(floats), IsError("cannot read shard 3 as float64: the dataset holds float32"));
  EXPECT_THAT(sum(peer.attach("1234567\n", {Element::text})), IsError("the dataset holds text"));
  EXPECT_THAT(sum(peer.attach("123456789")), IsError("its 9 bytes do not divide by 8"));
  EXPECT_THAT(peer.run({"sum", {floats}, encode(1)}), IsError("expected 8 bytes for double, got 4 bytes"));
  EXPECT_THAT(peer.run({"misprepared", {floats}}),
              IsError("prepared float, but the prepare hook returns std::"));
  EXPECT_THAT(peer.run({"throw", {floats}, "oh no"}), IsError("oh no"));
  EXPECT_THAT(peer.run({"throw", {floats}}), IsError("not a std::exception"));
  EXPECT_EQ(peer.run({"throw", {floats}, std::string(9999, 'x')}).bytes.size(), 4096);
}

TEST(CppApp, RunByHandSaysSoAndExitsWith2) {
  const Scratch scratch;
  const std::string command = "'" ECHO_APP "' 3>&- 4>&- 2>'" + (scratch / "said").string() + "'";
  // NOLINTNEXTLINE(bugprone-command-processor): a shell is how it is run by hand.
  EXPECT_EQ(std::system(command.c_str()), W_EXITCODE(2, 0));
  EXPECT_THAT(text_of(scratch / "said"), HasSubstr("cannot be run by hand"));
}

TEST(CApp, ExchangesValuesWithTheCodec) {
  FakePeer peer(PLAIN_C_APP);
  const auto slot = peer.attach("a\nb\nc\n", {Element::text});
  for (const std::string code : {"", "a", "abcde"}) {
    EXPECT_EQ(peer.result({"scale", {slot}, encode(std::vector{1.0, 0.5}), code}),
              encode(std::vector{3.0, 1.5}));
  }
  EXPECT_TRUE(peer.result({"scale", {slot}, encode(std::vector(100'000, 1.0))}) ==
              encode(std::vector(100'000, 3.0)));
  EXPECT_THAT(peer.run({"scale", {slot}}), IsError("no factors"));
  peer.send(wire::Detach{slot});
  EXPECT_TRUE(eventually([&] { return peer.log() == "forgotten\n"; }));
}

TEST(CApp, TheValueOfAFailedPrepareIsDestroyed) {
  FakePeer peer(PLAIN_C_APP);
  EXPECT_THAT(peer.run({"scale", {peer.attach("x", {.lazy = true})}}), IsError("not text"));
  EXPECT_EQ(peer.log(), "forgotten\n");
}

TEST(Echo, EchoesSpinsAndListsItsOperations) {
  FakePeer peer(ECHO_APP);
  const auto slot = peer.attach("x", {.index = 9});
  EXPECT_EQ(peer.result({"echo", {slot}, "hello"}), "hello");
  const Answer spun = peer.run({"spin", {slot}, encode(5000U)});
  EXPECT_EQ(spun.bytes, encode(9U));
  EXPECT_GE(spun.micros, 4000);
  EXPECT_THAT(peer.run({"ecko", {slot}}), IsError(R"(no operation "ecko"; it has "echo", "index", "spin")"));

  const auto endless = peer.start({"spin", {slot}, encode(~0U)});
  peer.await_on_board(endless);
  peer.send(wire::Cancel{endless, 1});
  const Answer stopped = peer.await(endless);
  EXPECT_EQ(stopped.status, Status::cancelled);
  EXPECT_EQ(stopped.bytes, "");
}

class Exec : public testing::Test {
 protected:
  Call call(const std::vector<std::string>& command, std::string_view input = "") {
    return {"run",
            {peer.attach(input, {Element::text, 3, 40, 2})},
            "echo parameters",
            exec::pack_command(command)};
  }
  Call shell(const std::string& script) { return call({"sh", "-c", script}); }
  exec::Output output(const Call& what) { return decode<exec::Output>(peer.result(what)); }

  // Starts a command that waits for a child of its own, and returns that child's pid.
  std::string start_family() {
    const auto file = peer.folder() / "pid";
    task = peer.start(shell("sleep 1000 & echo $! >'" + file.string() + "'; wait"));
    EXPECT_TRUE(eventually([&] { return text_of(file).ends_with('\n'); }));
    return text_of(file);
  }

  static bool dies(const std::string& pid) {
    const std::string file = "/proc/" + std::to_string(std::stoi(pid)) + "/stat";
    return eventually([&] {
      const std::string stat = text_of(file);
      return stat.empty() || stat.find(") Z ") != std::string::npos;
    });
  }

  FakePeer peer{EXEC_APP};
  std::uint64_t task = 0;
};

TEST_F(Exec, PassesArgumentsShardAndEnvironment) {
  EXPECT_EQ(output(call({"wc", "-l"}, "a\nb\n")).out, "2\n");
  EXPECT_EQ(output(call({"cat"})).out, "");
  EXPECT_EQ(output(call({"printf", "[%s]", "", "a b", "$HOME"})).out, "[][a b][$HOME]");
  EXPECT_EQ(output(shell("echo $WARMGRID_SHARD $WARMGRID_FIRST_ROW $WARMGRID_ROWS")).out, "3 40 2\n");
}

TEST_F(Exec, BigInputMayBeCopiedOrIgnored) {
  const std::string input = seeded_bytes(8 << 20, 1);
  EXPECT_TRUE(output(call({"cat"}, input)).out == input);
  EXPECT_EQ(output(call({"head", "-c", "3"}, input)).out, input.substr(0, 3));
  EXPECT_EQ(output(call({"sh", "-c", "cat >&2"}, input)).err_tail, input.substr(input.size() - 2048));
}

TEST_F(Exec, OnlySuccessAndASilent1AreResults) {
  EXPECT_EQ(output(call({"grep", "absent"}, "a\n")).status, 1);
  EXPECT_EQ(output(shell("echo note >&2")).err_tail, "note\n");
  EXPECT_THAT(peer.run(shell("echo why >&2; exit 1")), IsError("\"sh\" exited with status 1\nwhy"));
  EXPECT_THAT(peer.run(shell("printf 'a\\0b' >&2; exit 2")), IsError("\"sh\" exited with status 2\nab"));
  EXPECT_THAT(peer.run(shell("ulimit -c 0; kill -SEGV $$")), IsError("\"sh\" was killed by SIGSEGV"));
  EXPECT_THAT(peer.run(call({"no-such-program"})),
              IsError("\"no-such-program\": command not found on this peer"));
  EXPECT_THAT(peer.run(call({"/"})), IsError("cannot be run on this peer: Permission denied"));
  EXPECT_THAT(peer.run(call({})), IsError("names no command"));
}

TEST_F(Exec, EndlessOutputIsStopped) { EXPECT_THAT(peer.run(call({"yes"})), IsError("limit of 256 MiB")); }

TEST_F(Exec, TheCommandInheritsNoChannelAndNoIgnoredSignal) {
  const std::string open_files = output(call({"ls", "-l", "/proc/self/fd/"})).out;
  EXPECT_THAT(open_files, testing::Not(testing::AnyOf(HasSubstr("4 -> /memfd"), HasSubstr("3 -> socket"))));
  EXPECT_THAT(peer.run(shell("kill -PIPE $$")), IsError("was killed by SIGPIPE"));
}

TEST_F(Exec, BackgroundChildrenEndWithTheCommand) {
  EXPECT_TRUE(dies(output(shell("sleep 1000 & echo $!")).out));
}

TEST_F(Exec, CancellingKillsTheWholeGroup) {
  const std::string child = start_family();
  peer.send(wire::Cancel{task, 1});
  EXPECT_EQ(peer.await(task).status, Status::cancelled);
  EXPECT_TRUE(dies(child));
}

TEST_F(Exec, HangingUpKillsTheWholeGroup) {
  const std::string child = start_family();
  peer.hang_up();
  EXPECT_TRUE(dies(child));
}

}  // namespace
}  // namespace warmgrid::test
