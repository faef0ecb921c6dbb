// Tells a task that fails everywhere from a peer that fails everything.
#pragma once

#include <set>
#include <vector>

#include "coordinator/core/membership/membership.hpp"

namespace warmgrid::coordinator {

// What has gone wrong with one task.
struct Trouble {
  struct Try {
    PeerId peer;
    pb::TaskFailure failure;
  };
  std::vector<Try> tries;         // a departure or a refusal is not a try
  std::vector<PeerId> refusers;   // forgotten every second
  std::vector<PeerId> unwilling;  // those of them that are not
  std::string refusal;
  std::optional<Time> exhausted_at;

  void forget_refusals() { refusers = unwilling; }
  [[nodiscard]] bool tried(PeerId peer) const {
    return std::ranges::find(tries, peer, &Try::peer) != tries.end();
  }
};

// The peers that have had no success in a round since they did one of these things in it.
struct Setbacks {
  std::set<PeerId> failing;    // failed a task, the last of several in a row
  std::set<PeerId> overtaken;  // had a task that another peer finished first
};

// A peer is benched when it has failed several tasks in a row, and another peer has run one of them, or one
// that it still had in the same round.
class FailureTracker {
 public:
  static constexpr std::size_t most_tries = 3;

  FailureTracker(Membership& members, Outbox& out) : members_(members), out_(out) {}

  void on_failure(PeerId peer, Trouble& trouble, Setbacks& setbacks, const pb::TaskFailure& failure,
                  Time now);
  // `trouble` is null for a task that had none.
  void on_success(PeerId peer, const Trouble* trouble, Setbacks& setbacks, Time now);
  void on_overtaken(PeerId peer, Setbacks& setbacks, Time now);

  // Tries on a benched peer do not count.
  void discount_benched(Trouble& trouble) const;
  // Whether a try was on a peer that has had no success since, and so may yet be benched.
  [[nodiscard]] bool doubts(const Trouble& trouble) const;
  [[nodiscard]] pb::TaskFailure verdict(const Trouble& trouble) const;

  std::vector<PeerId> take_benched() { return std::exchange(benched_, {}); }

 private:
  struct Streak {
    int failures = 0;
    bool contradicted = false;
    std::string last_error;
  };

  void contradict(PeerId peer, Time now);
  void bench_if_proven(PeerId id, Time now);

  Membership& members_;
  Outbox& out_;
  std::map<PeerId, Streak> streaks_;
  std::vector<PeerId> benched_;
};

}  // namespace warmgrid::coordinator
