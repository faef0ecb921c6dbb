// Tasks that fail: counting their tries, telling the driver, and skipping an update that no peer can apply.
#include "coordinator/core/rounds/rounds.hpp"

namespace warmgrid::coordinator {

// Once for each peer that fails what another can run, as when it lacks a package.
void Rounds::tell_of_failures(Session& session, const Trouble& trouble) {
  for (const auto& [peer, failure] : trouble.tries) {
    if (failure.kind() != pb::TaskFailure::ERROR || failure.failed_update() != 0 ||
        !session.passed_over.insert(the_.members[peer].name()).second)
      continue;
    std::string words = failure.stderr_tail().substr(0, failure.stderr_tail().find_last_not_of('\n') + 1);
    words.erase(0, words.rfind('\n') + 1);
    pb::Reply reply;
    reply.set_notice(fmt::format("{} is passed over: {:.200}{}{:.200}", the_.members[peer].name(),
                                 printable(failure.message().substr(0, failure.message().find('\n'))),
                                 words.empty() ? "" : "; ", printable(words)));
    the_.sessions.send(session, std::move(reply));
  }
}

void Rounds::fail_task(Round& round, pb::TaskFailure failure, Time now) {
  end_task(round, failure.shard(), now);
  const std::size_t bytes = failure.ByteSizeLong();
  *round.gathered.add_failures() = std::move(failure);
  gather(round, bytes);
}

void Rounds::take_failure(Round& round, PeerId peer, const pb::TaskFailure& failure, Time now) {
  Trouble& trouble = round.troubles[failure.shard()];
  if (failure.kind() == pb::TaskFailure::UNWILLING) trouble.unwilling.push_back(peer);
  if (failure.kind() == pb::TaskFailure::REFUSED || failure.kind() == pb::TaskFailure::UNWILLING) {
    trouble.refusers.push_back(peer);
    trouble.refusal = fmt::format("{} refused it: {}", the_.members[peer].name(),
                                  printable(failure.message().substr(0, 200)));
  } else {
    the_.failures.on_failure(peer, trouble, round.setbacks, failure, now);
  }
}

// Whether some round may yet show the shard's state with an update that this one would have skipped.
bool Rounds::may_show_state(const Round& round, ShardIndex shard) {
  if (round.run.state() == 0) return false;
  for (auto& [id, other] : rounds_) {
    const Task* task =
        other.run.state() == round.run.state() && !other.is_audit ? other.task(shard) : nullptr;
    if (task == nullptr) continue;
    const Trouble* trouble = other.trouble(shard);
    const bool is_exhausted = trouble != nullptr && trouble->exhausted_at;
    if (task->is_running() || (other.open_votes.contains(shard) && !is_exhausted)) return true;
  }
  return false;
}

void Rounds::on_out_of_tries(Round& round, ShardIndex shard, Time now) {
  if (waive(round, shard, now) || may_show_state(round, shard)) return;
  Trouble& trouble = round.troubles.at(shard);
  pb::TaskFailure failure = the_.failures.verdict(trouble);
  if (!the_.states.skip_failed(round.run, failure)) {
    fail_task(round, std::move(failure), now);
    return;
  }
  // It runs again once the peers know.
  for (const Trouble::Try& attempt : std::exchange(trouble.tries, {}))
    trouble.refusers.push_back(attempt.peer);
  trouble.exhausted_at.reset();
  stuck_.insert(round.id);
}

}  // namespace warmgrid::coordinator
