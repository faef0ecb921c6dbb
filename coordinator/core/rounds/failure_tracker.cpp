#include "coordinator/core/rounds/failure_tracker.hpp"

#include "protocol/messages/limits.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr int streak_to_bench = 3;
constexpr Duration first_bench_period = 1min;  // doubles each time, up to about an hour
constexpr int most_doublings = 6;

}  // namespace

void FailureTracker::on_failure(PeerId peer, Trouble& trouble, Setbacks& setbacks,
                                const pb::TaskFailure& failure, Time now) {
  pb::TaskFailure kept;
  kept.set_shard(failure.shard());
  kept.set_failed_update(failure.failed_update());
  kept.set_kind(failure.kind() == pb::TaskFailure::CRASH ? pb::TaskFailure::CRASH : pb::TaskFailure::ERROR);
  kept.set_message(failure.message().substr(0, limits::error_text_bytes));
  kept.set_stderr_tail(failure.stderr_tail().substr(0, limits::error_text_bytes));

  if (!streaks_.contains(peer))
    std::erase_if(streaks_, [&](const auto& entry) { return !members_.remembers(entry.first); });
  Streak& streak = streaks_[peer];
  if (!trouble.tried(peer)) ++streak.failures;
  streak.last_error = kept.message().substr(0, std::min<std::size_t>(kept.message().find('\n'), 200));
  trouble.tries.push_back({peer, std::move(kept)});
  if (streak.failures >= streak_to_bench) {
    setbacks.failing.insert(peer);
    streak.contradicted |= setbacks.overtaken.contains(peer);
  }
  bench_if_proven(peer, now);
}

void FailureTracker::on_success(PeerId peer, const Trouble* trouble, Setbacks& setbacks, Time now) {
  streaks_.erase(peer);
  setbacks.failing.erase(peer);
  setbacks.overtaken.erase(peer);
  members_[peer].benchings = 0;
  if (trouble == nullptr) return;
  for (const Trouble::Try& attempt : trouble->tries) contradict(attempt.peer, now);
}

// A peer that is slow to fail loses all its other tasks to backups, and fails only what no sound peer holds.
void FailureTracker::on_overtaken(PeerId peer, Setbacks& setbacks, Time now) {
  setbacks.overtaken.insert(peer);
  if (setbacks.failing.contains(peer)) contradict(peer, now);
}

void FailureTracker::contradict(PeerId peer, Time now) {
  if (!streaks_.contains(peer)) return;
  streaks_[peer].contradicted = true;
  bench_if_proven(peer, now);
}

void FailureTracker::bench_if_proven(PeerId id, Time now) {
  const Streak& streak = streaks_.at(id);
  Peer& peer = members_[id];
  if (streak.failures < streak_to_bench || !streak.contradicted || !peer.can_work()) return;
  Membership::bench(peer, now + first_bench_period * (1 << std::min(peer.benchings++, most_doublings)));
  peer.note = "fails tasks that other peers can run: " + printable(streak.last_error);
  out_.log_of(peer.name(), "is benched: it {}", peer.note);
  streaks_.erase(id);
  benched_.push_back(id);
}

void FailureTracker::discount_benched(Trouble& trouble) const {
  const auto erased = std::erase_if(
      trouble.tries, [&](const Trouble::Try& attempt) { return members_[attempt.peer].standing.benched(); });
  if (erased > 0) trouble.exhausted_at.reset();
}

bool FailureTracker::doubts(const Trouble& trouble) const {
  return std::ranges::any_of(trouble.tries,
                             [&](const Trouble::Try& attempt) { return streaks_.contains(attempt.peer); });
}

pb::TaskFailure FailureTracker::verdict(const Trouble& trouble) const {
  pb::TaskFailure failure = trouble.tries.back().failure;
  for (const Trouble::Try& attempt : trouble.tries) failure.add_tried_on(members_[attempt.peer].name());
  return failure;
}

}  // namespace warmgrid::coordinator
