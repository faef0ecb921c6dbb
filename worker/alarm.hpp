// Lets any thread have the channel's thread look around soon. It bounds how long results are held for a
// batch and how long tasks wait beside a sleeping thread, and it is silent while the worker is idle.
#pragma once

#include <atomic>
#include <chrono>

#include "worker/descriptor.hpp"

namespace warmgrid::worker {

class Alarm {
 public:
  static constexpr std::chrono::milliseconds delay{1};

  Alarm();

  // Rings within `delay`. Costs one load when the alarm is already set.
  void set() {
    if (!set_.load() && !set_.exchange(true)) start(delay);
  }
  void ring_now() { start(std::chrono::nanoseconds{1}); }

  // Readable while ringing.
  [[nodiscard]] int fd() const { return timer_.get(); }
  // Call before looking around, so that a later `set` is not lost.
  void silence();

 private:
  void start(std::chrono::nanoseconds wait);

  Descriptor timer_;
  std::atomic<bool> set_ = false;
};

}  // namespace warmgrid::worker
