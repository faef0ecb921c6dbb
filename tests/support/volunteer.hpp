// A volunteer's PC that joins a local grid by invitation. Under root, its programs run as another account.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "tests/support/local_grid.hpp"

namespace warmgrid::test {

class Volunteer {
 public:
  static constexpr const char* name = "volunteer";
  static uid_t account();

  // It joins, with a preferences file that keeps other tests' load from pausing it.
  explicit Volunteer(const LocalGrid& grid);

  // Its home, in which "bus" is the address of both its D-Bus buses, "sys" is its sysfs, and "bin" comes
  // first in its PATH.
  [[nodiscard]] const Scratch& home() const { return home_; }
  [[nodiscard]] std::filesystem::path folder() const { return home_ / ".local/share/warmgrid/peer"; }

  void join() const;
  void prefer(const std::string& settings) const;
  // Returns once the agent answers.
  void start(const Words& flags = {});
  [[nodiscard]] Process& agent() const { return *agent_; }

  [[nodiscard]] std::unique_ptr<Process> launch(Words arguments) const;
  [[nodiscard]] Finished run(Words arguments) const { return launch(std::move(arguments))->wait(); }
  [[nodiscard]] nlohmann::json status() const;
  // As the coordinator sees it.
  [[nodiscard]] GridStatus::Peer in_grid() const;
  [[nodiscard]] bool becomes(const std::string& state, const std::string& note = {}) const;

  Words environment;

 private:
  const LocalGrid& grid_;
  Scratch home_;
  std::unique_ptr<Process> agent_;
};

// The live processes whose command line has `text` in it.
std::vector<pid_t> processes_with(const std::string& text);

}  // namespace warmgrid::test
