// Programs that others wrote, from Debian's packages, under `warmgrid mpirun --resilient`.
#include "protocol/messages/limits.hpp"
#include "tests/jobs/mpi/running_job.hpp"

namespace warmgrid::test {
namespace {

class OutsidePrograms : public testing::Test {
 protected:
  std::string compiled(const std::string& compiler, const std::filesystem::path& source) {
    const std::filesystem::path whole = std::filesystem::path("/usr/share/doc/mpich/examples") / source;
    std::string program = grid_.files() / source.stem();
    const Finished build = run({compiler, whole, "-o", program, "-lm"});
    if (build.status != 0) fail("cannot build {}: {}", whole.string(), build.err);
    return program;
  }

  [[nodiscard]] Finished resilient(const std::string& script) const {
    Words command = from_work_folder(grid_, {});
    command.insert(command.end() - 1, {"sh", "-c", "run() { \"$0\" mpirun --resilient \"$@\"; }; " + script});
    Finished end = run(command);
    EXPECT_EQ(end.status, 0) << end.err;
    return end;
  }

  LocalGrid grid_{{"--peers", "3"}};
};

TEST_F(OutsidePrograms, CpiPrintsTheDigitsThatMpiexecGives) {
  const std::string cpi = compiled("mpicc.mpich", "cpi.c");
  const std::string digits = run({"sh", "-c", "mpiexec.mpich -n 4 $0 | grep 'pi is'", cpi}).out;
  ASSERT_THAT(digits, testing::HasSubstr("3.14159"));
  const std::string out = resilient("run -n 4 " + cpi).out;
  EXPECT_THAT(out, testing::HasSubstr(digits));
  EXPECT_EQ(occurrences(out, " of 4 is on "), 4) << out;
  EXPECT_EQ(occurrences(out, "\n"), 6) << out;
}

TEST_F(OutsidePrograms, SrtestPassesItsMessageRound) {
  EXPECT_EQ(
      occurrences(resilient("run -n 4 " + compiled("mpicc.mpich", "srtest.c")).out, "received 'hello there'"),
      4);
}

TEST_F(OutsidePrograms, PmandelDrawsTheSamePicture) {
  const std::string flags =
      " -n 3 " + compiled("mpicc.mpich", "pmandel.c") + " -i -xscale 200 -yscale 200 -out ";
  const std::string input = "printf -- '-2 -2 2 2 100\\n0 0 0 0 0\\n' | ";
  ASSERT_EQ(
      resilient(input + "mpiexec.mpich" + flags + "../plain.ppm && " + input + "run" + flags + "ours.ppm")
          .status,
      0);
  const std::string picture = read_file(grid_.files() / "plain.ppm", MiB);
  EXPECT_GT(picture.size(), 40'000);
  EXPECT_TRUE(read_file(grid_.files() / "work/ours.ppm", MiB) == picture);
}

TEST_F(OutsidePrograms, Pi3f90ReadsItsInputOnRankZero) {
  EXPECT_THAT(
      resilient("printf '10000\\n0\\n' | run -n 3 " + compiled("mpifort.mpich", "f90/pi3f90.f90")).out,
      testing::HasSubstr("pi is approximately: 3.14159265442313"));
}

TEST_F(OutsidePrograms, TheFortran2008BindingsWork) {
  for (const char* compiler : {"mpifort.mpich", "mpifort.openmpi"})
    EXPECT_EQ(resilient("run -n 4 " + compiled(compiler, SOURCE_FOLDER "/f08_program.f90")).out,
              "4 3 302 305 308 1230\n");
}

TEST_F(OutsidePrograms, NetpipeFindsEveryMessageIntact) {
  const Finished end = resilient("run -n 2 NPmpich2 -i -n 3 -u 7000000 -o np.out");
  EXPECT_GE(occurrences(end.out + end.err, "Integrity check passed"), 40) << end.err;
  EXPECT_EQ(occurrences(end.out + end.err, "failed"), 0);
}

}  // namespace
}  // namespace warmgrid::test
