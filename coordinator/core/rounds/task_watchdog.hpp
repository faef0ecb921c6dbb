// Knows which rounds each peer owes results to, and notices when it is late.
//
// Two timers run for each worker that has tasks. After a short silence the worker is probed, and one that
// is merely busy answers: so a frozen peer or worker is found quickly, however long its tasks are. And a
// worker that answers, but takes far longer than the operation has been taking, is late as well.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "coordinator/core/membership/membership.hpp"

namespace warmgrid::coordinator {

class TaskWatchdog {
 public:
  TaskWatchdog(Membership& members, Outbox& out) : members_(members), out_(out) {}

  // `usual` is how long the operation's results have lately been apart, if it has run before.
  void on_dispatched(PeerId peer, GrantId grant, RoundId round, std::uint32_t tasks,
                     std::optional<Duration> usual, bool has_large_values, Time now);
  // Returns how long the peer took over these, where the round was first in its queue.
  Duration on_answered(PeerId peer, GrantId grant, RoundId round, std::uint32_t tasks, Time now);
  void on_withdrawn(PeerId peer, GrantId grant, RoundId round, std::uint32_t tasks, Time now);
  // While it holds results for the driver, it is not late with the round.
  void set_holding(PeerId peer, GrantId grant, RoundId round, bool is_holding, Time now);
  void on_probe_answered(PeerId peer, GrantId grant, Time now);
  void on_lost(PeerId peer);
  // The coordinator itself lost this much time, which is nobody else's fault.
  void excuse(Duration stall);

  [[nodiscard]] std::vector<RoundId> rounds_on(PeerId peer) const;
  [[nodiscard]] std::uint64_t tasks_on(PeerId peer) const;

  // Sets each peer's pace, and returns those for which it changed.
  std::vector<PeerId> check(Time now);
  [[nodiscard]] Time wake_at() const { return check_at_; }

 private:
  struct Part {
    std::uint32_t tasks = 0;
    Duration patience{};
    bool is_holding = false;
    bool has_large_values = false;  // behind which a probe may queue
  };
  struct Watch {
    std::map<RoundId, Part> parts;  // oldest first
    Time progressed;                // the oldest round last gave a result, or became the oldest
    Time heard;                     // any result or probe answer
    std::optional<Time> probed;
    bool silent = false;
    bool late = false;  // silent, or slow
  };
  using Watches = std::map<GrantId, Watch>;

  Watch* find(PeerId peer, GrantId grant);
  Time examine(const Peer& peer, GrantId grant, Watch& watch, Duration crowding, Time now);

  Membership& members_;
  Outbox& out_;
  std::unordered_map<PeerId, Watches> peers_;
  std::unordered_map<PeerId, Duration> slowest_answers_;  // to recent probes
  Time check_at_ = never;
};

}  // namespace warmgrid::coordinator
