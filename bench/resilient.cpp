// `warmgrid mpirun --resilient` against Open MPI over TCP, with the same binaries: latency, rounds, LAMMPS
// and stalls.
#include <csignal>
#include <iterator>
#include <numeric>
#include <regex>
#include <sstream>
#include <thread>

#include "base/errors.hpp"
#include "base/os/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "bench/timing.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

constexpr int runs = 5;

const Words open_mpi{"mpirun.openmpi",
                     "--allow-run-as-root",
                     "--oversubscribe",
                     "--mca",
                     "pml",
                     "ob1",
                     "--mca",
                     "btl",
                     "self,tcp",
                     "--mca",
                     "btl_tcp_if_include",
                     "lo"};
const std::filesystem::path melt_example = "/usr/share/lammps/examples/melt/in.melt";

Words resilient(int replicas) {
  return {built("bin/warmgrid"), "mpirun", "--resilient", "--replicas", std::to_string(replicas)};
}

Words rounds(int count, int steps) {
  return {built("bench/mpi_rounds"), std::to_string(count), std::to_string(steps)};
}

std::vector<double> numbers_in(const std::string& text) {
  std::istringstream lines(text);
  return {std::istream_iterator<double>(lines), {}};
}

double mean_of(const std::string& text) {
  const std::vector<double> each = numbers_in(text);
  return std::accumulate(each.begin(), each.end(), 0.0) / static_cast<double>(each.size());
}

class Bench {
 public:
  // Returns its output. The signal goes to the first worker's peer, halfway.
  std::string run(Words launcher, int ranks, const Words& program, int signal = 0) {
    const pid_t victim = grid_.peer(1).pid;
    launcher.insert(launcher.begin(), {"env", "-C", folder.path(), "WARMGRID_HOME=" + grid_.home().string()});
    launcher.insert(launcher.end(), {"-n", std::to_string(ranks)});
    launcher.insert(launcher.end(), program.begin(), program.end());
    Process job(launcher);
    while (signal != 0 && !job.has_ended() && job.err().find("halfway") == std::string::npos)
      std::this_thread::sleep_for(10ms);
    if (signal != 0) ::kill(victim, signal);
    const Finished end = job.wait();
    if (end.status != 0) fail("the job failed: {}", end.err);
    if (signal == SIGSTOP) kill_now(victim);
    if (signal != 0) grid_.up();
    return end.out;
  }

  // `time` takes a launcher. Open MPI's idle ranks spin, so it never gets more than two.
  void compare(const std::string& what, int replicas, int ranks,
               const std::function<double(const Words&, int)>& time) {
    std::vector<double> theirs;
    std::vector<double> ours;
    for (int pair = 0; pair < runs; ++pair) {
      theirs.push_back(time(open_mpi, 2));
      ours.push_back(time(resilient(replicas), ranks));
    }
    fmt::print("{:<44}{:>11.4f}{:>11.4f}{:>8.2f}\n", what, median(theirs), median(ours),
               median(ours) / median(theirs));
  }

  Scratch folder;

 private:
  LocalGrid grid_{{"--peers", "3", "--cpus", "1"}};
};

// From the launcher's start to its end. The example gets 8 times its atoms, and steps for 10 s.
void compare_lammps(Bench& bench) {
  if (!std::filesystem::exists(melt_example))
    return fmt::print("LAMMPS is left out: install lammps and lammps-examples\n");
  const auto time = [&](const Words& launcher, int ranks, int steps) {
    const std::string larger =
        std::regex_replace(read_file(melt_example, MiB), std::regex("0 10 0 10 0 10"), "0 20 0 20 0 20");
    bench.folder.write("in.melt",
                       std::regex_replace(larger, std::regex(R"(run\s+250)"), fmt::format("run {}", steps)));
    const Time start = Time::clock::now();
    bench.run(launcher, ranks, {"lmp", "-in", "in.melt", "-log", "none"});
    return std::chrono::duration<double, std::milli>(Time::clock::now() - start).count();
  };
  const int steps = static_cast<int>(10'000 * 400 / time(open_mpi, 2, 400));
  bench.compare("LAMMPS's melt, two ranks", 1, 2,
                [&](const Words& launcher, int ranks) { return time(launcher, ranks, steps); });
}

void run_all() {
  Bench bench;
  const int steps_a_millisecond =
      static_cast<int>(4e6 / median(numbers_in(bench.run(open_mpi, 2, rounds(20, 4'000'000)))));
  const int steps = 20 * steps_a_millisecond;
  fmt::print("{}\n\n{:<44}{:>11}{:>11}{:>8}\n", hardware(), "ms, medians of 5 alternating runs", "Open MPI",
             "resilient", "ratio");
  const auto compare = [&](const std::string& what, int replicas, int ranks, const Words& program) {
    bench.compare(what, replicas, ranks, [&](const Words& launcher, int count) {
      return mean_of(bench.run(launcher, count, program));
    });
  };
  for (const auto& [bytes, trips] : {std::pair(8, 2000), {32 << 10, 500}, {1 << 20, 40}}) {
    const Words program{built("bench/mpi_pingpong"), std::to_string(bytes), std::to_string(trips)};
    compare(format_size(bytes) + " one way, rank 0 and a worker", 1, 2, program);
    compare(format_size(bytes) + " one way, two workers", 1, 3, program);
  }
  compare("a round of 1 ms, one worker", 1, 2, rounds(1000, steps_a_millisecond));
  compare("a round of 1 ms, one worker and its shadow", 2, 2, rounds(1000, steps_a_millisecond));
  compare_lammps(bench);

  fmt::print("\n{:<44}{:>10}{:>11}\n", "longest round beyond the median, ms", "median", "worst");
  for (const auto& [what, replicas, signal] :
       {std::tuple("no fault, with a shadow", 2, 0), std::tuple("a peer killed, with a shadow", 2, SIGKILL),
        std::tuple("a peer frozen, with a shadow", 2, SIGSTOP),
        std::tuple("a peer killed after 1 s, with none", 1, SIGKILL)}) {
    std::vector<double> stalls;
    for (int run = 0; run < runs; ++run) {
      const std::vector<double> times =
          numbers_in(bench.run(resilient(replicas), 2, rounds(100, steps), signal));
      stalls.push_back(quantile(times, 1) - median(times));
    }
    fmt::print("{:<44}{:>10.1f}{:>11.1f}\n", what, median(stalls), quantile(stalls, 1));
  }
}

}  // namespace
}  // namespace warmgrid::bench

int main() { warmgrid::bench::run_all(); }
