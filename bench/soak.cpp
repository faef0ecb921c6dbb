// scripts/bench soak [MINUTES]: rounds, updates, puts, datasets made on the grid, arrays of jobs and
// resilient MPI under constant churn, with two standbys and every answer checked. The coordinators, the first
// peer and this driver are never restarted, so that what they leak adds up.
#include <fmt/format.h>

#include <atomic>
#include <csignal>
#include <future>
#include <map>
#include <thread>

#include "base/errors.hpp"
#include "bench/timing.hpp"
#include "protocol/messages/limits.hpp"
#include "tests/e2e/grid/workload.hpp"

namespace warmgrid::bench {
namespace {
namespace fs = std::filesystem;
using namespace test;

constexpr int soak_peers = 4;
constexpr double allowed_growth = 1.1;

// Logs are left out, as is what etcd keeps: they grow until they rotate. A file that goes meanwhile spoils
// the count.
std::optional<double> disk_kib(const fs::path& folder) {
  std::uint64_t bytes = 0;
  try {
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.is_regular_file() && !entry.path().filename().string().starts_with("log") &&
          entry.path().string().find("/etcd") == std::string::npos)
        bytes += entry.file_size();
    }
  } catch (const fs::filesystem_error&) {
    return std::nullopt;
  }
  return static_cast<double>(bytes) / KiB;
}

class Soak {
 public:
  // Returns whether nothing has grown. A wrong answer throws.
  bool run_for(std::chrono::seconds time) {
    end_ = std::chrono::steady_clock::now() + time;
    most_samples_ = time / 1s + 1;
    const State state = work_.data.state(work_.app);
    std::vector<std::uint64_t> expected(work_.data.shards());
    std::iota(expected.begin(), expected.end(), 0);

    std::map<std::string, std::future<std::uint64_t>> counts;
    counts["rounds"] = repeat(2ms, [&](std::uint64_t i) { check(work_.sums_right(), "round", i); });
    counts["updates"] = repeat(20ms, [&](std::uint64_t i) {
      for (std::uint64_t& x : expected) x = 31 * x + i;
      check(state.update_async<std::uint64_t>(work_.app.op("step"), i).get() == expected, "update", i);
    });
    counts["puts"] = repeat(3s, [&](std::uint64_t i) { put_and_count(i); });
    counts["jobs"] = repeat(3s, [&](std::uint64_t i) { run_job(i); });
    const std::string native =
        run({"mpiexec.mpich", "-n", "2", built("examples/mpi-search"), "8", "4000"}).out;
    counts["MPI jobs"] = repeat(3s, [&](std::uint64_t i) {
      check(run_in(Scratch(), {"mpirun", "--resilient", "--snapshot-every", "200ms", "-n", "3",
                               built("examples/mpi-search"), "8", "4000"}) == native,
            "MPI job", i);
    });
    counts["faults"] = repeat(2s, [&](std::uint64_t) { upset_a_peer(); });
    counts["samples"] = repeat(1s, [&](std::uint64_t) { sample(); });
    for (auto& [what, count] : counts) fmt::print("{} {}\n", count.get(), what);
    return report();
  }

 private:
  std::future<std::uint64_t> repeat(std::chrono::milliseconds pause,
                                    std::function<void(std::uint64_t)> step) {
    return std::async(std::launch::async, [this, pause, step = std::move(step)] {
      std::uint64_t done = 0;
      try {
        for (; std::chrono::steady_clock::now() < end_ && !failed_; std::this_thread::sleep_for(pause))
          step(++done);
      } catch (const std::exception&) {
        failed_ = true;
        throw;
      }
      return done;
    });
  }

  static void check(bool is_right, const char* what, std::uint64_t number) {
    if (!is_right) fail("{} {} has a wrong answer", what, number);
  }

  void put_and_count(std::uint64_t number) const {
    std::string text;
    for (int line = 0; line < 1000; ++line) text += fmt::format("{:08} {:08}\n", number, line);
    grid_.ok({"put", "text", grid_.files().write("text", text), "--shard-size", "8KiB"});
    grid_.ok({"exec", "text", "--into", "copy", "--", "tr", "0", "x"});
    check(grid_.ok({"exec", "copy", "--", "tr", "x", "0"}) == text, "put", number);
  }

  // A job takes its folder along.
  std::string run_in(const Scratch& folder, Words words) const {
    words.insert(words.begin(), {"env", "-C", folder.path(), "WARMGRID_HOME=" + grid_.home().string(),
                                 built("bin/warmgrid")});
    const Finished end = run(words);
    if (end.status != 0) fail("a job failed: {}", end.err);
    return end.out;
  }

  void run_job(std::uint64_t number) const {
    const Scratch folder;
    folder.write("input", std::to_string(number));
    run_in(folder,
           {"sbatch", "--wait", "--array=1-3", "--wrap", "sleep 0.2; cp input output$SLURM_ARRAY_TASK_ID"});
    for (const char* output : {"output1", "output2", "output3"})
      check(read_file(folder / output, KiB) == std::to_string(number), "job", number);
  }

  void upset_a_peer() {
    const GridStatus::Peer victim = grid_.peer(2 + static_cast<int>(random_() % (soak_peers - 1)));
    const auto fault = random_() % 4;
    if (fault == 0) ::kill(victim.pid, SIGSTOP);
    if (fault == 1) ::kill(victim.pid, SIGTERM);
    if (fault >= 2) kill_now(victim.pid);
    if (fault == 3) remove_tree(grid_.folder(victim.name));
    std::this_thread::sleep_for(std::chrono::milliseconds(500 + random_() % 3000));
    grid_.up();
  }

  // All the room is taken at first, or the samples would count as the driver's growth.
  void note(const std::string& name, double value) {
    const auto [series, is_new] = samples_.try_emplace(name, most_samples_);
    if (is_new) series->second.clear();
    series->second.push_back(value);
  }

  void sample() {
    for (const auto& [name, pid] : watched_) {
      const fs::directory_iterator descriptors(fmt::format("/proc/{}/fd", pid));
      note(name + ", descriptors", static_cast<double>(std::distance(descriptors, {})));
      note(name + ", KiB of memory", static_cast<double>(proc_number(pid, "status", "RssAnon")));
      if (name == "driver") continue;
      if (const auto size = disk_kib(grid_.folder(name))) note(name + ", KiB of disk", *size);
    }
  }

  // The first quarter is for caches to fill. What a job holds while it runs is no leak, so the least counts.
  [[nodiscard]] bool report() const {
    bool is_steady = true;
    fmt::print("\n{:<30}{:>9}{:>9}{:>9}{:>9}\n", "least in quarter", 1, 2, 3, 4);
    for (const auto& [name, values] : samples_) {
      std::vector<double> quarters(4);
      for (int i = 0; i < 4; ++i)
        quarters[i] = *std::min_element(values.begin() + std::ssize(values) * i / 4,
                                        values.begin() + std::ssize(values) * (i + 1) / 4);
      const bool has_grown = quarters[3] > allowed_growth * quarters[1];
      fmt::print("{:<30}{:>9.0f}{}\n", name, fmt::join(quarters, ""), has_grown ? "  GROWS" : "");
      is_steady &= !has_grown;
    }
    return is_steady;
  }

  LocalGrid grid_{{"--peers", std::to_string(soak_peers), "--grace", "2s", "--heartbeat", "500ms",
                   "--keep-jobs", "30s", "--coordinators", "3"}};
  Workload work_{grid_.connect()};
  std::map<std::string, pid_t> watched_{
      {"coordinator", grid_.status().coordinator}, {"peer-1", grid_.peer(1).pid}, {"driver", ::getpid()}};
  std::map<std::string, std::vector<double>> samples_;
  std::size_t most_samples_ = 0;
  std::mt19937 random_{1};
  std::chrono::steady_clock::time_point end_;
  std::atomic<bool> failed_ = false;
};

}  // namespace
}  // namespace warmgrid::bench

int main(int argc, char** argv) try {
  fmt::print("{}\n\n", warmgrid::bench::hardware());
  return warmgrid::bench::Soak().run_for(std::chrono::minutes(argc > 1 ? std::stoi(argv[1]) : 20)) ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}
