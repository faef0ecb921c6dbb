// Limits that the kernel enforces, where a cgroup v2 has been delegated to the agent.
#pragma once

#include <filesystem>
#include <optional>

namespace warmgrid::peer {

// Under the agent's own group: agent/, and workers/ with a group for each.
class Cgroups {
 public:
  // Empty unless this process has its group to itself, may write to it, and has the controllers.
  static const std::optional<Cgroups>& of_this_process();
  static std::optional<Cgroups> take_over(const std::filesystem::path& group);

  void limit_memory(std::uint64_t bytes) const;  // of all the workers together
  void limit_cpu(std::optional<double> cores) const;
  // Empty if it cannot be made.
  [[nodiscard]] std::filesystem::path add(const std::string& name, std::uint32_t processes) const;
  static bool ran_out_of_memory(const std::filesystem::path& group);

 private:
  explicit Cgroups(std::filesystem::path workers) : workers_(std::move(workers)) {}

  std::filesystem::path workers_;
};

}  // namespace warmgrid::peer
