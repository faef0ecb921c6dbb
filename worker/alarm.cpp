#include "worker/alarm.hpp"

#include <sys/timerfd.h>

#include <cstdint>

namespace warmgrid::worker {

Alarm::Alarm() : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  if (!timer_) throw_errno("cannot create a timer");
}

void Alarm::start(std::chrono::nanoseconds wait) {
  const itimerspec when{.it_value = {.tv_nsec = static_cast<long>(wait.count())}};
  timerfd_settime(timer_.get(), 0, &when, nullptr);
}

void Alarm::silence() {
  std::uint64_t rings = 0;
  // The read finds nothing when the timer was just started again, and then it will ring again.
  if (read(timer_.get(), &rings, sizeof rings) > 0) set_ = false;
}

}  // namespace warmgrid::worker
