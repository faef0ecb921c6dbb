// Without a sanitizer, every test here also shows that the child leaves the heap alone, by way of
// parents_heap.cpp.
#include "base/os/process.hpp"

#include <fcntl.h>

#include "tests/support/scratch.hpp"
#include "tests/support/sizes.hpp"

namespace warmgrid::jobs {
namespace {

using testing::Pair;

class Spawning : public testing::Test {
 protected:
  // Its status, and all that it wrote.
  [[nodiscard]] std::pair<int, std::string> run(Command command) const {
    const Fd output = open_file(folder_.write("output", ""), O_WRONLY);
    command.descriptors = {{1, output.get()}, {2, output.get()}};
    const int status = Spawned(command).wait();
    return {status, read_file(folder_ / "output", MiB)};
  }

  test::Scratch folder_;
};

TEST_F(Spawning, TheLastWordOnAVariableHoldsForTheChildAlone) {
  for (const char* name : {"KEPT", "CHANGED", "CHANGED_NOT", "TAKEN"}) ::setenv(name, "old", 1);
  EXPECT_THAT(
      run({.words = {"sh", "-c",
                     "echo $KEPT $CHANGED $CHANGED_NOT ${TAKEN-none} ${EMPTY-none}$NEW ${BRIEF-none}"},
           .variables = {"CHANGED=1", "TAKEN", "EMPTY=", "NEW=a=b", "BRIEF=1", "BRIEF", "CHANGED=2"}}),
      Pair(0, "old 2 old none a=b none\n"));
  EXPECT_STREQ(std::getenv("CHANGED"), "old");
}

TEST_F(Spawning, AVariableWithNoNameIsLeftOut) {
  EXPECT_THAT(run({.words = {"env"}, .variables = {"", "=value"}}), Pair(0, run({.words = {"env"}}).second));
}

TEST_F(Spawning, AProgramIsFoundInItsOwnPathAndStartsInItsFolder) {
  replace_file(folder_ / "tool", "echo \"$1\" $(/bin/cat mark)\n", 0700);
  folder_.write("mark", "here");
  EXPECT_THAT(run({.words = {"tool", "two words"},
                   .variables = {"PATH=/nowhere:" + folder_.path().string()},
                   .folder = folder_.path()}),
              Pair(0, "two words here\n"));
}

TEST_F(Spawning, PwdNamesTheFolderWithNoShellToMendIt) {
  const std::filesystem::path inner =
      std::filesystem::canonical(folder_.write("inner/file", "")).parent_path();
  for (const auto& folder : {inner, inner / "../inner/", std::filesystem::relative(inner)}) {
    EXPECT_THAT(run({.words = {"printenv", "PWD"}, .variables = {"PWD=/stale"}, .folder = folder}),
                Pair(0, inner.string() + "\n"));
  }
}

TEST_F(Spawning, AFailureToStartNamesItsCause) {
  const std::string text = folder_.write("text", "");
  EXPECT_THAT(run({.words = {"/no/program"}}),
              Pair(127, "warmgrid: cannot run /no/program: No such file or directory\n"));
  EXPECT_THAT(run({.words = {"name"}, .program = text}),
              Pair(126, "warmgrid: cannot run " + text + ": Permission denied\n"));
  EXPECT_THAT(run({.words = {"true"}, .folder = text}),
              Pair(126, "warmgrid: cannot enter " + text + ": Not a directory\n"));
  replace_file(folder_ / "script", "#!/no/interpreter\n", 0700);
  for (const std::string name : {"./script", "script"}) {
    EXPECT_THAT(run({.words = {name},
                     .variables = {"PATH=/nowhere:" + folder_.path().string()},
                     .folder = folder_.path()}),
                Pair(127, "warmgrid: cannot run " + name +
                              ": the interpreter on its #! line, or its loader, is missing\n"));
  }
  EXPECT_THAT(run({.words = {"script"}, .variables = {"PATH=/nowhere"}, .folder = folder_.path()}),
              Pair(127, "warmgrid: cannot run script: No such file or directory\n"));
}

TEST(StartProcess, GivesItsDescriptorsUnderALowLimitOrFails) {
  const auto [ours, theirs] = open_pipe();
  const Command command{.words = {"echo", "here"}, .descriptors = {{STDOUT_FILENO, theirs.get()}}};
  rlimit before{};
  ::getrlimit(RLIMIT_NOFILE, &before);
  const auto limit_to = [&](rlim_t count) {
    const rlimit limit{count, before.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &limit);
  };
  limit_to(32);
  EXPECT_EQ(await_exit(start_process(command)), 0);
  // UBSan needs a descriptor to check an exception's type.
  if (!test::is_sanitized) {
    limit_to(2);
    EXPECT_THAT([&] { start_process(command); }, test::FailsWith("cannot run echo"));
  }
  limit_to(before.rlim_cur);
  EXPECT_TRUE(is_readable_within(ours.get(), {}));
}

TEST(StartProcess, KeepsNohupAndRunsOnlyPrograms) {
  const auto before = std::signal(SIGHUP, SIG_IGN);
  EXPECT_EQ(await_exit(start_process({.words = {"sh", "-c", "kill -HUP $$"}})), 0);
  std::signal(SIGHUP, before);
  if (test::is_sanitized) return;  // ThreadSanitizer turns vfork into fork, whose child cannot set our errno
  const test::Scratch files;
  replace_file(files.path() / "text", "true\n", 0700);
  EXPECT_THAT([&] { start_process({.words = {(files.path() / "text").string()}}); },
              test::FailsWith("Exec format error"));
}

}  // namespace
}  // namespace warmgrid::jobs
