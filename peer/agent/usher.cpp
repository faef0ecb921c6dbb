#include "peer/agent/usher.hpp"

#include <sched.h>

#include "peer/core/owner.hpp"
#include "peer/platform/process.hpp"
#include "protocol/change.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration usher_period = std::chrono::seconds(1);
// One pass can miss a thread that is just starting, and each reads all of /proc.
constexpr int passes_per_change = 3;

std::map<int, CoreLoad> loads_between(const CoreTimes& before, const CoreTimes& after) {
  std::map<int, CoreLoad> loads;
  for (const auto& [core, now] : after) {
    if (!before.contains(core) || now.all <= before.at(core).all) continue;
    const ProcessorTimes& then = before.at(core);
    const std::chrono::duration<double> all = now.all - then.all;
    loads[core] = {(now.busy - then.busy) / all, (now.niced - then.niced) / all};
  }
  return loads;
}

void move_workers(const std::vector<const Child*>& workers, const std::vector<int>& order) {
  const std::map<pid_t, ProcessFacts> all = processes_in("/proc");
  for (const Child* worker : workers) {
    const pid_t guard = worker->guard();
    if (guard == 0 || worker->cores() == 0) continue;
    const cpu_set_t cores = first_cores(order, worker->cores());
    for (const pid_t pid : descendants_of(guard, all)) {
      for (const std::filesystem::path& thread : kernel_folders("/proc/" + std::to_string(pid) + "/task"))
        ::sched_setaffinity(std::stoi(thread.filename()), sizeof cores, &cores);
    }
  }
}

}  // namespace

bool Usher::reorder(std::uint32_t held, Duration cpu_time, Time now) {
  const CoreTimes before = std::exchange(before_, core_times());
  const std::chrono::duration<double> used = cpu_time - std::exchange(cpu_time_, cpu_time);
  const Duration passed = now - std::exchange(measured_, now);
  if (!update(usable_, cores_in_order()))
    return trade_cores(order_, held, loads_between(before, before_), used / passed);
  return !std::exchange(order_, usable_).empty();
}

void Usher::place(const std::vector<const Child*>& workers, Duration cpu_time, Time now) {
  std::uint32_t held = 0;
  std::vector<pid_t> guards;
  for (const Child* worker : workers) {
    held = std::max(held, worker->cores());
    if (const pid_t guard = worker->guard(); guard != 0) guards.push_back(guard);
  }
  if (held == 0) return;
  std::ranges::sort(guards);
  // A worker starts on the first usable cores.
  const bool has_strays = order_ != usable_ && !std::ranges::includes(guards_, guards);
  guards_ = std::move(guards);
  const bool is_due = now >= measured_ + usher_period;
  if ((is_due && reorder(held, cpu_time, now)) || has_strays) passes_due_ = passes_per_change;
  if (passes_due_ == 0 || !(is_due || has_strays)) return;
  --passes_due_;
  move_workers(workers, order_);
}

}  // namespace warmgrid::peer
