// A `warmgrid mpirun` that a test watches and holds up.
#pragma once

#include <csignal>
#include <thread>

#include "base/errors.hpp"
#include "tests/support/local_grid.hpp"
#include "tests/support/sizes.hpp"

namespace warmgrid::test {

inline std::size_t occurrences(const std::string& text, const std::string& part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

// The command that runs `warmgrid WORDS` on the grid, from its folder "work".
inline Words from_work_folder(const LocalGrid& grid, const Words& words) {
  std::filesystem::create_directories(grid.files() / "work");
  Words command{"env",
                "-C",
                grid.files() / "work",
                "--unset=WARMGRID_COORDINATOR",
                "WARMGRID_HOME=" + grid.home().string(),
                built("bin/warmgrid")};
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

class RunningJob : public Process {
 public:
  using Process::Process;

  void await(const std::string& text, std::size_t times = 1) const {
    const auto appeared = [&] { return occurrences(out() + err(), text) >= times; };
    if (!eventually([&] { return has_ended() || appeared(); }, 200s) || !appeared())
      fail("\"{}\" did not appear: {}{}", text, out(), err());
  }

  [[nodiscard]] pid_t first_rank() const {
    return std::stoi(run({"pgrep", "-P", std::to_string(pid())}).out);
  }

  // Rank 0 stands still meanwhile, so that the job cannot end first.
  void during(const std::function<void()>& fault) const {
    const pid_t stopped = first_rank();
    ::kill(stopped, SIGSTOP);
    fault();
    ::kill(stopped, SIGCONT);
  }

  // For a job that would soon end by itself. Rank 0 runs in short bursts, and stands still from then until
  // go_on().
  void hold_at(const std::string& text) {
    if (held_ == 0) held_ = first_rank();
    const auto deadline = std::chrono::steady_clock::now() + 200s;
    do {
      go_on();
      std::this_thread::sleep_for(5ms);
      ::kill(held_, SIGSTOP);
    } while (out().find(text) == std::string::npos && !has_ended() &&
             std::chrono::steady_clock::now() < deadline);
    if (out().find(text) == std::string::npos) fail("\"{}\" did not appear: {}{}", text, out(), err());
  }
  void go_on() const { ::kill(held_ != 0 ? held_ : first_rank(), SIGCONT); }

 private:
  pid_t held_ = 0;
};

// What the example prints under MPICH's own launcher. More ranks than cores would spin for minutes.
inline std::string searched_by_mpiexec(const std::string& data, int rounds) {
  const Finished plain =
      run({"mpiexec.mpich", "-n", "2", built("examples/mpi-search"), data, std::to_string(rounds)});
  if (plain.status != 0 || plain.out.empty()) fail("mpiexec failed: {}", plain.err);
  return plain.out;
}

inline int test_mebibytes() { return test_size(48, 1024); }

}  // namespace warmgrid::test
