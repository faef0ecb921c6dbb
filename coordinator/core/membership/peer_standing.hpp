// How a connected peer is doing. Membership alone changes it, and starts it afresh when the peer is lost.
#pragma once

#include "base/units.hpp"

namespace warmgrid::coordinator {

// A silent peer is late with a probe too: it may be frozen, and not merely slow.
enum class Pace { on_time, late, silent };

class PeerStanding {
 public:
  [[nodiscard]] bool suspect() const { return pace_ != Pace::on_time; }
  [[nodiscard]] bool silent() const { return pace_ == Pace::silent; }
  [[nodiscard]] bool leaving() const { return leaving_; }
  [[nodiscard]] bool leaves_for_good() const { return for_good_; }
  // For more than the grace period, so its replicas are not waited for.
  [[nodiscard]] bool long_paused() const { return long_paused_; }
  // It fails tasks that others can run.
  [[nodiscard]] bool benched() const { return benched_until_ != never; }
  // It could not store a shard lately.
  [[nodiscard]] bool full() const { return full_until_ != never; }
  // It fetches shards far more slowly than most.
  [[nodiscard]] bool slow_line() const { return slow_line_; }
  bool operator==(const PeerStanding&) const = default;

 private:
  friend class Membership;
  Pace pace_ = Pace::on_time;
  bool leaving_ = false;
  bool for_good_ = false;
  bool long_paused_ = false;
  bool slow_line_ = false;
  Time benched_until_ = never;
  Time full_until_ = never;
};

}  // namespace warmgrid::coordinator
