// A disk that does one thing at a time, and can fill up or hang.
#pragma once

#include "sim/world/timeline.hpp"

namespace warmgrid::sim {

class Disk {
 public:
  Disk(Timeline& timeline, Host& host) : timeline_(timeline), host_(host) {}

  // `work` takes effect when it is done, so a crash before then leaves no trace of it.
  void queue(std::uint64_t bytes, std::function<void()> work) {
    free_at_ =
        std::max(free_at_, timeline_.now()) + seek + seconds(static_cast<double>(bytes) / bytes_per_second);
    timeline_.at(free_at_, std::move(work), &host_);
  }
  void stall(Duration time) { free_at_ = std::max(free_at_, timeline_.now() + time); }
  void on_boot() { free_at_ = {}; }

  bool full = false;

 private:
  static constexpr Duration seek = 200us;
  static constexpr double bytes_per_second = 400e6;

  Timeline& timeline_;
  Host& host_;
  Time free_at_;
};

}  // namespace warmgrid::sim
