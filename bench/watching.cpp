// What a profile, and an open console, cost the rate of empty rounds.
#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "bench/timing.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

constexpr int pairs = 31;

double rate(const LocalGrid& grid, Words words = {}) {
  words.insert(words.end(), {"bench", "rounds", "--shards", "64", "--seconds", "1.5", "--json"});
  return nlohmann::json::parse(grid.ok(words)).at("per_s");
}

// A console, and its overview open in a browser on the same cores. Both are stopped while they are not
// wanted.
class OpenConsole {
 public:
  explicit OpenConsole(const LocalGrid& grid) : console_(grid.start({"console"})) {
    if (!eventually([&] { return console_->out().ends_with('\n'); }))
      throw std::runtime_error(console_->err());
    const std::string address = console_->out().substr(0, console_->out().size() - 1);
    Words words = headless_chromium(grid.files() / "chromium",
                                    {"--remote-debugging-port=0", "--window-size=1280,1000", address});
    words.insert(words.begin(), "setsid");
    browser_.emplace(words);
    std::this_thread::sleep_for(10s);
    const std::uint64_t before = requests();
    std::this_thread::sleep_for(3s);
    if (browser_->has_ended() || requests() < before + 2)
      throw std::runtime_error("the page is not asking for anything: " + browser_->err());
    signal(SIGSTOP);
  }
  OpenConsole(const OpenConsole&) = delete;
  OpenConsole& operator=(const OpenConsole&) = delete;
  ~OpenConsole() { signal(SIGKILL); }

  void signal(int number) const {
    ::kill(console_->pid(), number);
    ::kill(-browser_->pid(), number);
  }

 private:
  // Its first thread wakes only for them.
  [[nodiscard]] std::uint64_t requests() const {
    return proc_number(console_->pid(), "status", "voluntary_ctxt_switches");
  }

  std::unique_ptr<Process> console_;
  std::optional<Process> browser_;
};

}  // namespace
}  // namespace warmgrid::bench

int main() {
  using namespace warmgrid::bench;
  fmt::print("{}\n", hardware());
  const LocalGrid grid({"--peers", "2", "--cpus", "1"});
  const auto plain = [&] { return rate(grid); };
  compare_rates("profiled", pairs, plain, [&] {
    return rate(grid, {"profile", "-o", grid.files() / "profile.html", "--", built("bin/warmgrid")});
  });
  const OpenConsole console(grid);
  compare_rates("with the console open", pairs, plain, [&] {
    console.signal(SIGCONT);
    const double watched = rate(grid);
    console.signal(SIGSTOP);
    return watched;
  });
  return 0;
}
