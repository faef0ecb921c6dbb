// Whether a result counts: the checks that a driver asks for, audits, and doubts about what has counted.
#include <algorithm>

#include "base/text.hpp"
#include "coordinator/core/rounds/rounds.hpp"
#include "protocol/messages/results.hpp"

namespace warmgrid::coordinator {
namespace {

// A frame costs a peer more than a small task does. So samples go with the next whole round once a peer has
// this many, and alone once it has twice as many.
constexpr std::size_t samples_per_frame = 8;
constexpr Duration sample_delay = 100ms;
// With relays, a frame of its own for each peer is far dearer, so they wait longer for a round to go with.
constexpr std::size_t samples_per_tree_frame = 128;
constexpr Duration sample_delay_in_tree = 2s;
constexpr std::size_t most_audits_of_session = 4096;
constexpr Duration audit_patience = 1min;  // for a second peer to take it up
// Until a mismatch has been settled, an operation may be random, so shards are copied for it only slowly.
constexpr Duration checker_pause = 500ms;
constexpr Duration checker_patience = 1s;  // lateness is common, and a copy of a shard is dear

bool is_checked(const Round& round, ShardIndex shard) {
  return !round.is_audit && round.check && ResultVerifier::picks(*round.check, shard);
}

std::set<PeerId> failed_on(Round& round, ShardIndex shard) {
  const Trouble* trouble = round.trouble(shard);
  if (trouble == nullptr) return {};
  std::set<PeerId> failed(trouble->unwilling.begin(), trouble->unwilling.end());
  for (const Trouble::Try& attempt : trouble->tries) failed.insert(attempt.peer);
  return failed;
}

}  // namespace

void Rounds::on_result(Round& round, ShardIndex shard, const ResultVerifier::Result& result, Time now) {
  // It is a trusted peer's, and there is nothing to compare it by.
  if (result.large && is_unhashed(result.large->hash)) {
    if (take(round, {shard}, result, now)) rely_on(round, result.peer);
    return;
  }
  if (is_checked(round, shard)) {
    if (is_confirmed(round, shard, result, now)) take(round, {shard}, result, now);
    return;
  }
  const Auditor::Need need =
      round.open_votes.contains(shard)
          ? Auditor::Need::confirmation
          : the_.auditor.need_of(the_.members[result.peer], *round.operation, round.run.state() != 0);
  if (need != Auditor::Need::confirmation) {
    if (!take(round, {shard}, result, now)) return;
    rely_on(round, result.peer);
    if (need == Auditor::Need::sample) add_audit(round, shard, result, no_peer, now);
    return try_suspect(round, shard, result, now);
  }

  the_.failures.on_success(result.peer, round.trouble(shard), round.setbacks, now);
  Votes& votes = round.open_votes[shard];
  due_.insert(round.id);
  if (the_.verifier.add_vote(votes, result))
    return conclude(round, shard,
                    the_.auditor.judge(*round.operation, round.check ? &*round.check : nullptr, votes), now);
  round.open_votes.erase(shard);
  if (round.is_audit) end_task(round, shard, now);
}

void Rounds::rely_on(const Round& round, PeerId peer) {
  Session::Reliance& reliance = round.session->relies_on[peer];
  // Who answered before the coordinator restarted is not known.
  const std::uint64_t first = round.session->first_ordinal == 1 ? round.run.ordinal() : 1;
  reliance.first = reliance.last == 0 ? first : std::min(reliance.first, first);
  reliance.last = std::max(reliance.last, round.run.ordinal());
}

void Rounds::conclude(Round& round, ShardIndex shard, const Auditor::Verdict& verdict, Time now,
                      bool is_waived) {
  if (!verdict.winner) return;
  Votes votes = std::move(round.open_votes.extract(shard).mapped());
  const Vote winner = votes[*verdict.winner];
  const PeerId first = votes.front().peer;
  if (round.is_retry && !is_waived && votes.size() == 2 && winner.peer == round.preferred &&
      now >= round.operation->varies_until)
    round.operation->peers[winner.peer].is_erratic = true;
  the_.verifier.discard(votes);

  const ResultVerifier::Result result{winner.peer, winner.data, winner.large};
  if (round.is_audit) {
    end_task(round, shard, now);
  } else if (the_.members[winner.peer].record.quarantined() ||
             (winner.large && !the_.origin.has_for_round(*winner.large))) {
    due_.insert(round.id);
  } else if (take(round, {shard}, result, now)) {
    is_waived ? rely_on(round, winner.peer) : try_suspect(round, shard, result, now);
  }
  using Penalty = Auditor::Verdict::Penalty;
  if (verdict.penalty == Penalty::quarantine) return convict(round, verdict.dissenter, shard);
  if (verdict.penalty == Penalty::doubt) {
    round.operation->trials_left = 0;
    return doubt_results_of(verdict.dissenter,
                            fmt::format("keeps differing from other peers on \"{}\"", round.run.operation()),
                            round.session);
  }
  if (verdict.penalty == Penalty::retry && !round.is_retry && round.run.state() == 0) {
    if (Round* retry = add_audit(round, shard, result, verdict.dissenter, now)) retry->is_retry = true;
  }
  if (verdict.dissenter != no_peer)
    warn_of(round, is_waived ? (round.is_audit ? first : winner.peer) : verdict.dissenter);
}

void Rounds::warn_of(const Round& round, PeerId peer) {
  Session::Reliance& reliance = round.session->relies_on[peer];
  if (reliance.last == 0 || the_.members[peer].trusted() || std::exchange(reliance.warned, true)) return;
  the_.sessions.notify(
      *round.session,
      fmt::format("{} and other peers give different results for \"{}\". If that neither is random nor "
                  "depends on the machine, distrust {}, in which its results counted unconfirmed",
                  the_.members[peer].name(), round.run.operation(),
                  name_rounds(reliance.first, reliance.last)));
}

void Rounds::convict(Round& round, PeerId liar, ShardIndex shard) {
  the_.verifier.quarantine(liar, round.version->dataset(), shard);
  if (round.operation->suspect == liar) round.operation->trials_left = 0;
  pb::Reply reply;
  reply.set_number(raw(round.number));
  reply.mutable_liar()->set_peer(the_.members[liar].name());
  reply.mutable_liar()->set_shard(shard);
  the_.sessions.send(*round.session, std::move(reply));
  doubt_results_of(liar, "has been caught giving wrong results", nullptr);
}

void Rounds::doubt_results_of(PeerId peer, const std::string& cause, const Session* only) {
  for (auto& [key, session] : the_.sessions.all()) {
    const auto reliance = session.relies_on.find(peer);
    if ((only != nullptr && only != &session) || reliance == session.relies_on.end() ||
        reliance->second.last == 0)
      continue;
    pb::Doubt doubt;
    doubt.set_driver(session.tag);
    doubt.set_first(reliance->second.first);
    doubt.set_last(std::exchange(reliance->second, {}).last);
    doubt.set_id(hash_of(fmt::format("{} {}", the_.members[peer].name(), doubt.last())).prefix());
    doubt.set_cause(the_.members[peer].name() + ' ' + cause);
    tell(peer, doubt);
  }
}

// The driver must have the results first.
void Rounds::tell(PeerId peer, const pb::Doubt& doubt) {
  if (const Session* session = the_.sessions.with_tag(doubt.driver())) {
    for (const auto& [number, request] : session->requests) {
      if (request.round) deliver(rounds_.at(*request.round));
    }
  }
  the_.doubts.tell(peer, doubt);
}

void Rounds::on_doubt(const Peer& peer, pb::Doubt doubt) {
  doubt.set_cause(peer.name() + " has found its copy of a shard damaged");
  if (doubt.ByteSizeLong() < 4 * KiB) tell(peer.id, doubt);
}

// Whether another peer has given the same.
bool Rounds::is_confirmed(Round& round, ShardIndex shard, const ResultVerifier::Result& result, Time now) {
  const ResultVerifier::Verdict verdict =
      the_.verifier.hear(*round.check, round.open_votes[shard], round.findings, result);
  if (!verdict.confirmed) the_.failures.on_success(result.peer, round.trouble(shard), round.setbacks, now);
  if (verdict.deadlock) the_.verifier.acquit(round.findings);
  for (const PeerId liar : verdict.liars) convict(round, liar, shard);
  if (verdict.deadlock)
    fail_task(round, the_.verifier.failure(round.open_votes[shard], shard, *verdict.deadlock), now);
  if (round.open_votes[shard].empty()) round.open_votes.erase(shard);
  if (!verdict.confirmed) due_.insert(round.id);
  return verdict.confirmed;
}

bool Rounds::waive(Round& round, ShardIndex shard, Time now) {
  if (!round.open_votes.contains(shard) || is_checked(round, shard)) return false;
  conclude(round, shard, the_.auditor.waive(*round.operation, round.open_votes.at(shard)), now, true);
  return true;
}

// No other holder of the shard can run the task.
void Rounds::find_checker(Round& round, ShardIndex shard, Time now) {
  const Votes& votes = round.open_votes.at(shard);
  const Hash& blob = round.version->blobs[shard].hash;
  const std::set<PeerId> failed = failed_on(round, shard);
  if (!is_checked(round, shard)) {
    OperationRecord& operation = *round.operation;
    if (now < operation.varies_until || now >= round.given_up_at ||
        !the_.verifier.has_checker(votes, failed, blob))
      return void(waive(round, shard, now));
    if (votes.size() > 1 && !operation.has_majority && now < operation.checker_after) return;
    if (votes.size() > 1) operation.checker_after = now + checker_pause;
    return void(the_.verifier.call_checker(votes, failed, blob, now));
  }
  const auto why = the_.verifier.call_checker(votes, failed, blob, now);
  if (!why) return;
  if (votes.size() > 1) the_.verifier.acquit(round.findings);
  const Trouble* trouble = round.trouble(shard);
  fail_task(round,
            trouble == nullptr || trouble->tries.empty() ? the_.verifier.failure(votes, shard, *why)
                                                         : the_.failures.verdict(*trouble),
            now);
}

// Being late is no reason to let a result count unconfirmed. Being unreachable is.
void Rounds::replace_checker(Round& round, ShardIndex shard, Time now) {
  if (round.is_audit || now < round.submitted + checker_patience) return;
  const Hash& blob = round.version->blobs[shard].hash;
  std::set<PeerId> failed = failed_on(round, shard);
  bool are_silent = true;
  for (const PeerId runner : round.task(shard)->runners) {
    if (runner == no_peer) break;
    failed.insert(runner);
    are_silent &= the_.members[runner].standing.silent();
  }
  if (the_.verifier.has_checker(round.open_votes.at(shard), failed, blob))
    the_.verifier.call_checker(round.open_votes.at(shard), failed, blob, now);
  else if (are_silent)
    waive(round, shard, now);
}

void Rounds::try_suspect(Round& round, ShardIndex shard, const ResultVerifier::Result& result, Time now) {
  OperationRecord& operation = *round.operation;
  if (operation.trials_left == 0 || result.peer == operation.suspect || round.run.state() != 0 ||
      the_.replicas.find(round.version->blobs[shard].hash)->holder(operation.suspect) == nullptr)
    return;
  --operation.trials_left;
  add_audit(round, shard, result, operation.suspect, now);
}

// An audit is a round of one task, whose first result has counted already.
Round* Rounds::add_audit(const Round& round, ShardIndex shard, const ResultVerifier::Result& result,
                         PeerId second, Time now) {
  Votes votes;
  if (round.session->audits.size() >= most_audits_of_session || !the_.verifier.add_vote(votes, result))
    return nullptr;
  const RoundId id = next_id(last_id_);
  Round& audit = rounds_[id] = {.id = id,
                                .session = round.session,
                                .number = round.number,
                                .grant = round.grant,
                                .version = round.version,
                                .run = round.run,
                                .shards = {shard},
                                .tasks = {Task{}},
                                .unfinished = 1,
                                .started = true};
  audit.run.set_round(raw(id));
  audit.run.set_is_compared(true);
  audit.run.clear_result_window();
  audit.run.clear_uses_trees();
  audit.check = round.check;
  audit.operation = round.operation;
  audit.is_audit = true;
  audit.preferred = second;
  audit.given_up_at = now + audit_patience;
  audit.open_votes[shard] = std::move(votes);
  audit.session->audits.insert(id);
  ++the_.datasets.find(audit.version->id)->holds;
  the_.grants.hold(audit.grant);
  for (const Hash& blob : audit.blobs()) {
    the_.origin.hold(blob);
    the_.origin.lend(blob, audit.session->user.signing_key);
  }
  waiting_audits_.push_back(id);
  const std::size_t samples = ++waiting_samples_[result.peer];
  const bool has_tree = the_.out.routes().has_tree();
  has_enough_samples_ |=
      samples >= samples_per_frame || (has_tree && waiting_audits_.size() >= samples_per_tree_frame);
  audit_at_ = std::min(audit_at_, second != no_peer || samples >= 2 * samples_per_frame
                                      ? now
                                      : now + (has_tree ? sample_delay_in_tree : sample_delay));
  return &audit;
}

void Rounds::erase_audit(Round& audit) {
  for (const Hash& blob : audit.blobs()) the_.origin.release_for(blob, audit.session->user.signing_key);
  audit.session->audits.erase(audit.id);
  if (audit.session->audits.empty()) the_.doubts.on_audits_ended();
}

void Rounds::start_audits(Time now) {
  if (now < audit_at_) return;
  for (const RoundId id : take_waiting_audits()) due_.insert(id);
}

void Rounds::share_frames_with_audits(Time now) {
  const bool have_waited = the_.out.routes().has_tree() && audit_at_ < now + sample_delay_in_tree / 2;
  if (!(has_enough_samples_ || have_waited) || !the_.dispatcher.has_batch()) return;
  for (const RoundId id : take_waiting_audits()) {
    if (Round& audit = rounds_.at(id); !audit.audited && !the_.dispatcher.advance(audit, now).stuck) continue;
    due_.insert(id);
    the_.out.wake_at(now);
  }
}

std::vector<RoundId> Rounds::take_waiting_audits() {
  audit_at_ = never;
  has_enough_samples_ = false;
  waiting_samples_.clear();
  std::erase_if(waiting_audits_, [&](RoundId id) { return !rounds_.contains(id); });
  return std::exchange(waiting_audits_, {});
}

Duration Rounds::hurry_audits(Session& session, Time now) {
  Duration longest{};
  for (const RoundId id : session.audits) {
    const Round& audit = rounds_.at(id);
    longest =
        std::max(longest, the_.grants.usual_time(audit.grant, audit.run.operation()).value_or(Duration{}));
    audit_at_ = now;
  }
  if (longest > 2s)
    the_.sessions.notify(session,
                         "waiting for " + count_of(session.audits.size(), "result") + " to be audited");
  return 2 * longest;
}

void Rounds::cancel_audits(Session& session, Time now) {
  while (!session.audits.empty()) cancel(*session.audits.begin(), now);
}

}  // namespace warmgrid::coordinator
