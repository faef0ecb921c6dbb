// A CPU-bound round, in which one of two workers takes four times as long over each task.
#pragma once

#include <chrono>
#include <ctime>

namespace warmgrid::bench {

inline constexpr int uneven_tasks = 64;

inline void uneven_task(bool slow) {
  const auto used = [] {
    timespec time{};
    ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  for (const auto end = used() + std::chrono::milliseconds(slow ? 8 : 2); used() < end;) {
  }
}

}  // namespace warmgrid::bench
