// Holds the threads that move blobs to a rate. To a transfer it looks like a slow line, which it adapts to.
#pragma once

#include <condition_variable>
#include <mutex>

#include "protocol/messages/ids.hpp"

namespace warmgrid::transfer {

// Any thread may use it.
class Throttle {
 public:
  // 0 lifts the limit.
  void set_rate(std::uint64_t bytes_a_second) {
    const std::scoped_lock lock(mutex_);
    if (bytes_a_second == rate_) return;
    rate_ = bytes_a_second;
    paid_until_ = {};
    changed_.notify_all();
  }

  // Returns when the bytes will have been earned, or Time{} if there is no limit.
  Time charge(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (rate_ == 0 || bytes == 0) return {};
    return paid_until_ = std::max(paid_until_, Time::clock::now() - burst) +
                         std::chrono::nanoseconds(bytes * 1'000'000'000 / rate_);
  }

  // Waits until then, or until the rate changes.
  void pay(std::size_t bytes) {
    const Time paid = charge(bytes);
    if (paid == Time{}) return;
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, paid, [&] { return paid_until_ < paid; });
  }

 private:
  static constexpr std::chrono::milliseconds burst{20};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t rate_ = 0;
  Time paid_until_;
};

}  // namespace warmgrid::transfer
