// Kills a local peer at a moment when it is known to owe results.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <vector>

namespace classify {

class Victim {
 public:
  // The peer's workers must be running already. Throws if `peer` is not a warmgrid-peer.
  explicit Victim(pid_t peer);

  // Call this just after starting a round. It pauses the peer, and sends SIGKILL only if the workers go on
  // computing: those results cannot have been delivered. Otherwise the peer carries on, and this is false.
  [[nodiscard]] bool kill_if_busy(const std::function<bool()>& round_is_over) const;

 private:
  [[nodiscard]] std::chrono::nanoseconds processor_time() const;

  pid_t peer_;
  std::vector<pid_t> workers_;  // with their sandboxes
};

}  // namespace classify
