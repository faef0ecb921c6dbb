#include "sim/cli/sweep.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <future>
#include <semaphore>

#include "sim/run.hpp"

namespace warmgrid::sim {
namespace {

thread_local std::array<char, 80> last_words{};

// A core that crashes takes the sweep with it, so the seed is named on the way out.
void name_the_seed(int signal) {
  [[maybe_unused]] const ssize_t written =
      ::write(STDERR_FILENO, last_words.data(), std::strlen(last_words.data()));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void sweep(const Scenario& scenario, const Sweep& plan,
           const std::function<void(std::uint64_t, const Outcome&)>& on_outcome) {
  for (const int signal : {SIGSEGV, SIGABRT, SIGFPE}) std::signal(signal, name_the_seed);
  std::counting_semaphore<> turns(plan.jobs);
  const auto run_seed = [&](std::uint64_t seed) {
    turns.acquire();
    const std::shared_ptr<void> turn(nullptr, [&](void*) { turns.release(); });
    fmt::format_to_n(last_words.data(), last_words.size() - 1,
                     "a core crashed; replay this scenario with run --seed {}\n", seed);
    Scenario own = scenario;
    own.seed = seed;
    return run(own);
  };
  // More are queued than run, so that one slow seed leaves no core idle.
  std::deque<std::future<Outcome>> running;
  for (std::uint64_t done = 0; done < plan.seeds; ++done) {
    while (running.size() < 2 * std::size_t{plan.jobs} && done + running.size() < plan.seeds) {
      running.push_back(std::async(std::launch::async, run_seed, scenario.seed + done + running.size()));
    }
    const Outcome outcome = running.front().get();
    running.pop_front();
    on_outcome(scenario.seed + done, outcome);
    if (plan.stop_at_first && outcome.violation_count > 0) return;
  }
}

}  // namespace warmgrid::sim
