#include "peer/agent/usher.hpp"

#include <sched.h>

#include "peer/core/owner.hpp"
#include "peer/platform/process.hpp"

namespace warmgrid::peer {
namespace {

void move_threads(pid_t pid, const cpu_set_t& cores) {
  for (const std::filesystem::path& thread : kernel_folders("/proc/" + std::to_string(pid) + "/task"))
    ::sched_setaffinity(std::stoi(thread.filename()), sizeof cores, &cores);
}

}  // namespace

void Usher::place(const std::vector<const Child*>& workers, Time now) {
  std::uint32_t held = 0;
  for (const Child* worker : workers) held = std::max(held, worker->cores());
  if (held == 0 || now < measured_ + std::chrono::seconds(1)) return;
  measured_ = now;
  const CoreTimes before = std::exchange(before_, core_times());
  if (trade_cores(order_, held, room_between(before, before_))) has_traded_ = true;
  if (!has_traded_) return;

  // Every time, since a new worker starts on the cores that came first, and a new thread can be missed.
  const std::map<pid_t, ProcessFacts> all = processes_in("/proc");
  for (const Child* worker : workers) {
    const pid_t guard = worker->guard();
    if (guard == 0 || worker->cores() == 0) continue;
    const cpu_set_t cores = first_cores(order_, worker->cores());
    for (const pid_t pid : descendants_of(guard, all)) move_threads(pid, cores);
  }
}

}  // namespace warmgrid::peer
