// The app that measures the grid itself: tasks that cost nothing, or a chosen amount of processor time.
#include <chrono>
#include <ctime>

#include "warmgrid/worker.hpp"

namespace {

std::chrono::nanoseconds thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::uint32_t spin(const warmgrid::Shard& shard, std::uint32_t micros) {
  if (micros > 0) {
    const auto end = thread_time() + std::chrono::microseconds(micros);
    while (thread_time() < end && !shard.cancelled()) {
    }
  }
  return shard.index();
}

}  // namespace

int main() {
  warmgrid::Worker worker;
  worker.on("echo", [](const warmgrid::Shard&, std::string_view parameters) { return parameters; });
  worker.on("index", [](const warmgrid::Shard& shard, std::string_view) { return shard.index(); });
  worker.on("spin", spin);
  return worker.serve();
}
