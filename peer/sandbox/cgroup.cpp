#include "peer/sandbox/cgroup.hpp"

#include <sys/stat.h>

#include "peer/platform/kernel_files.hpp"

namespace warmgrid::peer {
namespace {

constexpr std::string_view controllers = "+memory +pids";

bool make_group(const std::filesystem::path& group) {
  return ::mkdir(group.c_str(), 0755) == 0 || errno == EEXIST;
}

}  // namespace

const std::optional<Cgroups>& Cgroups::of_this_process() {
  static const std::optional<Cgroups> cgroups = [] {
    const std::string line = kernel_text("/proc/self/cgroup");
    return line.starts_with("0::/") ? take_over("/sys/fs/cgroup" + line.substr(3)) : std::nullopt;
  }();
  return cgroups;
}

std::optional<Cgroups> Cgroups::take_over(const std::filesystem::path& group) {
  const std::string offered = kernel_text(group / "cgroup.controllers");
  if (offered.find("memory") == std::string::npos || offered.find("pids") == std::string::npos ||
      kernel_text(group / "cgroup.procs") != std::to_string(::getpid())) {
    return std::nullopt;
  }
  // A group that hands out controllers may hold no process itself.
  const bool taken = make_group(group / "agent") && tell_kernel(group / "agent/cgroup.procs", "0") &&
                     tell_kernel(group / "cgroup.subtree_control", controllers) &&
                     make_group(group / "workers") &&
                     tell_kernel(group / "workers/cgroup.subtree_control", controllers);
  if (!taken) return std::nullopt;
  tell_kernel(group / "workers/memory.swap.max", "0");
  tell_kernel(group / "cgroup.subtree_control", "+cpu");
  tell_kernel(group / "workers/cpu.weight", "1");
  constexpr std::uint64_t agents_threads = 128;
  if (const std::uint64_t all = labelled_number(kernel_text(group / "pids.max"), "");
      all > 2 * agents_threads) {
    tell_kernel(group / "workers/pids.max", std::to_string(all - agents_threads));
  }
  return Cgroups(group / "workers");
}

void Cgroups::limit_memory(std::uint64_t bytes) const {
  tell_kernel(workers_ / "memory.max", std::to_string(bytes));
}

void Cgroups::limit_cpu(std::optional<double> cores) const {
  tell_kernel(workers_ / "cpu.max",
              (cores ? std::to_string(static_cast<int>(*cores * 100'000)) : "max") + " 100000");
}

std::filesystem::path Cgroups::add(const std::string& name, std::uint32_t processes) const {
  std::filesystem::path group = workers_ / name;
  const bool made = make_group(group) && tell_kernel(group / "memory.oom.group", "1") &&
                    tell_kernel(group / "pids.max", std::to_string(processes));
  return made ? group : std::filesystem::path();
}

bool Cgroups::ran_out_of_memory(const std::filesystem::path& group) {
  return labelled_number(kernel_text(group / "memory.events"), "oom_kill ") > 0;
}

}  // namespace warmgrid::peer
