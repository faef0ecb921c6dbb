// Whether an operation's large values should take trees. That depends on every peer's line in both
// directions, so both ways are timed.
#pragma once

#include <array>

#include "protocol/messages/ids.hpp"

namespace warmgrid::coordinator {

class TreeChoice {
 public:
  // Each way gets two rounds, since the first has connections to open. The slower is tried again, the more
  // seldom the slower it is.
  bool wants_trees() {
    const std::uint64_t round = rounds_++;
    const auto [direct, trees] = times_;
    if (round < 4) return round >= 2;
    if (direct == Duration{} || trees == Duration{}) return trees == Duration{} && round % retry_period == 0;
    const bool is_retry =
        round - last_retry_ >= retry_period * (std::max(direct, trees) / std::min(direct, trees));
    if (is_retry) last_retry_ = round;
    return (trees < direct) != is_retry;
  }

  // A time rises only gradually, so that one stall does not turn the choice.
  void on_timed(bool used_trees, Duration time) {
    Duration& known = times_[used_trees ? 1 : 0];
    known = known == Duration{} ? time : std::min(time, known + known / 2);
  }

  [[nodiscard]] Duration direct_time() const { return times_[0]; }

 private:
  static constexpr std::uint64_t retry_period = 32;

  std::uint64_t rounds_ = 0;
  std::uint64_t last_retry_ = 0;
  std::array<Duration, 2> times_{};
};

}  // namespace warmgrid::coordinator
