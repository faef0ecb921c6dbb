#include "base/os/heap.hpp"

#include <malloc.h>
#include <sys/resource.h>

#include <mutex>
#include <thread>

#include "base/os/process.hpp"
#include "base/units.hpp"

namespace warmgrid {
namespace {

constexpr std::chrono::seconds trimming_period{2};
constexpr long least_new_pages = 512;

long pages_touched() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

// After growth, and again when less is in use than was then.
[[noreturn]] void trim_for_ever() {
  std::size_t in_use = 0;
  for (long pages = 0;;) {
    std::this_thread::sleep_for(trimming_period);
    const bool has_grown = pages_touched() - pages >= least_new_pages;
    const std::size_t now_in_use = ::mallinfo2().uordblks;
    if (!has_grown && now_in_use + MiB > in_use) continue;
    ::malloc_trim(0);
    pages = pages_touched();
    in_use = now_in_use;
  }
}

}  // namespace

// Trimming would leave the top of each thread's own arena, which is tens of mebibytes after a large transfer.
void recycle_freed_memory() {
  ::mallopt(M_ARENA_MAX, 1);
  ::mallopt(M_MMAP_THRESHOLD, 32 * MiB);
  ::mallopt(M_TRIM_THRESHOLD, 20 * MiB);
}

void keep_trimming_heap() {
  static std::once_flag started;
  std::call_once(started, [] {
    const BlockedSignals inherited;
    std::thread(trim_for_ever).detach();
  });
}

}  // namespace warmgrid
