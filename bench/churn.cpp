// How long rounds stall when a peer, a worker or the coordinator is lost, and what being ready for that
// costs.
#include <csignal>
#include <functional>
#include <future>
#include <random>
#include <thread>

#include "base/errors.hpp"
#include "bench/timing.hpp"
#include "protocol/messages/limits.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace std::chrono_literals;
using test::GridStatus;

constexpr std::uint32_t peers = 3;
constexpr std::uint32_t shards = 12;
constexpr std::uint32_t task_micros = 2000;
constexpr int quiet_rounds = 2000;
constexpr int trials = 20;

class ChurnBench {
 public:
  void run() {
    fmt::print(
        "{}\n{} peers of one thread, {} shards, 2 replicas, tasks of {} ms of CPU, one round at a time\n\n",
        hardware(), peers, shards, task_micros / 1000);
    measure_quiet();
    fmt::print("{:<22}{:>18}{:>18}{:>24}\n", fmt::format("in {} trials", trials), "median stall, ms",
               "worst stall, ms", "worst, in quiet rounds");
    measure("SIGKILL of a peer", SIGKILL, [](const GridStatus::Peer& peer) { return peer.pid; });
    measure("SIGTERM of a peer", SIGTERM, [](const GridStatus::Peer& peer) { return peer.pid; });
    measure("SIGSTOP of a peer", SIGSTOP, [](const GridStatus::Peer& peer) { return peer.pid; });
    measure("SIGSTOP of a worker", SIGSTOP, [](const GridStatus::Peer& peer) { return peer.workers.at(0); });
    measure("SIGKILL of a worker", SIGKILL, [](const GridStatus::Peer& peer) { return peer.workers.at(0); });
    measure_restart();
    fmt::print("\nshard bytes fetched through all of that: {}\n",
               local_.status().total(&GridStatus::Peer::bytes_fetched));
    measure_last_holder();
    measure_transfer();
  }

 private:
  double round() {
    const Stopwatch watch;
    const auto answers = data_.map<std::uint32_t>(spin_, task_micros);
    for (std::uint32_t shard = 0; shard < shards; ++shard) {
      if (answers.at(shard) != shard) fail("a wrong answer");
    }
    return watch.milliseconds();
  }

  // The times of the rounds that run while `event` does, on another thread.
  std::vector<double> rounds_during(const std::function<void()>& event) {
    auto happening = std::async(std::launch::async, event);
    std::vector<double> times;
    while (times.empty() || happening.wait_for(0s) != std::future_status::ready) times.push_back(round());
    happening.get();
    return times;
  }

  // So that a fault meets a peer that is in the middle of its share.
  GridStatus::Peer busy_peer(int number) {
    const std::uint64_t before = local_.peer(number).tasks;
    if (!test::eventually([&] { return round() > 0 && local_.peer(number).tasks > before + 20; }))
      fail("peer {} gets no work", number);
    return local_.peer(number);
  }

  void measure_quiet() {
    round();
    const GridStatus before = local_.status();
    std::vector<double> times(quiet_rounds);
    for (double& time : times) time = round();
    quiet_ = median(times);
    const std::uint64_t backups = local_.status().backup_tasks - before.backup_tasks;
    fmt::print("no faults: median round {:.1f} ms, p99 {:.1f} ms; {} backup tasks in {}, {:.2f}%\n\n", quiet_,
               quantile(times, 0.99), backups, quiet_rounds * shards,
               100.0 * static_cast<double>(backups) / (quiet_rounds * shards));
  }

  void print_stalls(std::string_view label, const std::vector<double>& stalls) const {
    fmt::print("{:<22}{:>18.1f}{:>18.1f}{:>24.1f}\n", label, median(stalls), quantile(stalls, 1),
               quantile(stalls, 1) / quiet_);
  }

  // A stall is the longest round in the half second after the signal, less the quiet median.
  void measure(std::string_view label, int signal,
               const std::function<pid_t(const GridStatus::Peer&)>& victim_of) {
    std::vector<double> stalls;
    for (int trial = 0; trial < trials; ++trial) {
      const pid_t victim = victim_of(busy_peer(1 + trial % static_cast<int>(peers)));
      const auto delay = std::chrono::microseconds(20'000 + random_() % 30'000);
      stalls.push_back(quantile(rounds_during([&] {
                                  std::this_thread::sleep_for(delay);
                                  ::kill(victim, signal);
                                  std::this_thread::sleep_for(500ms);
                                }),
                                1) -
                       quiet_);
      if (signal == SIGSTOP) ::kill(victim, SIGCONT);
      local_.up();
    }
    print_stalls(label, stalls);
  }

  void measure_restart() {
    std::vector<double> stalls;
    for (int trial = 0; trial < trials; ++trial) {
      // Those who are cut off again and again redial ever more slowly.
      std::this_thread::sleep_for(1500ms);
      const pid_t coordinator = local_.status().coordinator;
      stalls.push_back(quantile(rounds_during([&] {
                                  test::kill_now(coordinator);
                                  local_.up();
                                }),
                                1) -
                       quiet_);
    }
    print_stalls("coordinator restart", stalls);
  }

  void measure_last_holder() {
    std::vector<double> stalls;
    for (int trial = 0; trial < 5; ++trial) {
      const Dataset alone = grid_
                                .put_bytes("alone", test::seeded_bytes(peers * 32 * MiB, 10 + trial),
                                           Element::uint8, 1024, {.shard_size = 8 * MiB, .replicas = 1})
                                .dataset;
      alone.map<std::uint32_t>(spin_, task_micros);
      const pid_t victim = local_.peer(1 + trial % static_cast<int>(peers)).pid;
      ::kill(victim, SIGSTOP);
      const Stopwatch watch;
      alone.map<std::uint32_t>(spin_, task_micros);
      stalls.push_back(watch.milliseconds() - quiet_);
      ::kill(victim, SIGCONT);
      std::this_thread::sleep_for(500ms);
    }
    fmt::print("SIGSTOP of the only holder of 32 MiB, in 5 trials: median stall {:.0f} ms, worst {:.0f} ms\n",
               median(stalls), quantile(stalls, 1));
  }

  void measure_transfer() {
    const std::string bytes = test::seeded_bytes(512 * MiB, 2);
    const GridStatus before = local_.status();
    const std::vector<double> times =
        rounds_during([&] { local_.connect().put_bytes("bulk", bytes, Element::uint8, 1024); });
    const GridStatus after = local_.status();
    fmt::print(
        "while 512 MiB loads on the same cores: median round {:.1f} ms ({:.1f} times quiet), longest {:.1f} "
        "ms, {} backup tasks; "
        "the coordinator sent {:.2f} times the data\n",
        median(times), median(times) / quiet_, quantile(times, 1), after.backup_tasks - before.backup_tasks,
        static_cast<double>(after.bytes_sent - before.bytes_sent) / static_cast<double>(bytes.size()));
  }

  // The peers are restarted first, so that their count of fetched bytes starts at 0.
  Dataset load() {
    static_cast<void>(grid_.put_bytes("data", test::seeded_bytes(shards * MiB, 1), Element::uint8, 1024));
    local_.ok({"down"});
    local_.up();
    return grid_.dataset("data");
  }

  test::LocalGrid local_{{"--peers", std::to_string(peers), "--cpus", "1", "--grace", "5m"}};
  Grid grid_ = local_.connect();
  Dataset data_ = load();
  Operation spin_ = grid_.deploy(test::built("libexec/warmgrid/echo")).op("spin");
  std::mt19937 random_{1};
  double quiet_ = 0;
};

}  // namespace
}  // namespace warmgrid::bench

int main() {
  try {
    warmgrid::bench::ChurnBench().run();
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return 1;
  }
}
