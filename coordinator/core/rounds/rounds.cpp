#include "coordinator/core/rounds/rounds.hpp"

#include "base/change.hpp"
#include "protocol/messages/results.hpp"

namespace warmgrid::coordinator {
namespace {

// More than this wait at the coordinator, where they can still go to whichever peers are best by then.
constexpr std::size_t most_started_tasks = 8192;
// Results for a driver that is this far behind are dropped, and their tasks run again when it catches up.
constexpr std::uint64_t most_backlog = 8 * limits::credit_window;
constexpr Duration delivery_period = 100ms;  // for the results of a round that is not over

bool can_receive(const Session& session) {
  return session.connection && session.backlog() < limits::credit_window;
}

}  // namespace

Round* Rounds::find(RoundId id) {
  const auto round = rounds_.find(id);
  return round == rounds_.end() ? nullptr : &round->second;
}

void Rounds::check_invariants() const {
  std::vector<std::uint64_t> running(the_.members.peers().size());
  std::size_t requests = 0;
  for (const auto& [id, round] : rounds_) {
    std::size_t unfinished = 0;
    for (const Task& task : round.tasks) {
      invariant(!task.is_running() || (round.started && !task.finished),
                "only unfinished tasks of started rounds run");
      unfinished += task.finished ? 0 : 1;
      for (const PeerId peer : task.runners) {
        if (peer != no_peer) ++running[index_of(peer)];
      }
    }
    invariant(unfinished == round.unfinished && unfinished > 0,
              "a round is kept while it has tasks to finish");
    invariant(round.version->holds > 0, "a round holds its version");
    requests += round.is_audit ? 0 : 1;
  }
  for (const auto& [key, session] : the_.sessions.all()) requests -= session.rounds;
  invariant(requests == 0, "sessions count their rounds");
  for (const Peer& peer : the_.members.peers()) {
    invariant(running[index_of(peer.id)] == the_.watchdog.tasks_on(peer.id), "every running task is watched");
    invariant(running[index_of(peer.id)] == 0 || peer.active(),
              "no task waits for a peer that is gone or paused");
  }
}

void Rounds::count(pb::Status& status) const {
  status.set_tasks(tasks_done_);
  status.mutable_rounds_by_latency()->Add(by_latency_.begin(), by_latency_.end());
  status.set_round_seconds(std::chrono::duration<double>(time_in_rounds_).count());
}

void Rounds::erase_request(Round& round) {
  Session& session = *round.session;
  --session.rounds;
  if (!round.waiting.empty()) session.waiting.clear();
  session.tasks -= round.tasks.size();
  session.parameter_bytes -= round.run.parameters().data().size();
  session.gathered_bytes -= round.gathered_bytes;
  session.started_tasks -= round.counted_tasks;
  if (!session.queue.empty()) queueing_.insert(session.key);
  const auto request = session.requests.find(round.number);
  request->second.round.reset();
  if (request->second.empty()) session.requests.erase(request);
}

void Rounds::erase(Round& round) {
  round.is_audit ? erase_audit(round) : erase_request(round);
  end_trees(round, the_.out.now());
  for (auto& [shard, votes] : round.open_votes) the_.verifier.discard(votes);
  for (const auto& [peer, awaited] : round.awaited_positions) tell_reached(peer, round.id, past_all_shards);
  the_.datasets.release(round.version->id);
  the_.grants.release(round.grant);
  const RoundId id = round.id;
  for (auto* set : {&due_, &stuck_, &gathering_, &pacing_}) set->erase(id);
  the_.out.routes().on_round_ended(id);
  rounds_.erase(id);
}

void Rounds::on_session_ready(Session& session) {
  if (!session.queue.empty()) queueing_.insert(session.key);
  for (const RoundId id : stuck_) {
    if (rounds_.at(id).session == &session) due_.insert(id);
  }
}

// Empty unless that peer has stored it, so that a hash alone gets a user nothing.
std::optional<BlobRef> Rounds::made_shard(const Round& round, const ResultVerifier::Result& result) const {
  const std::optional<MadeShard> made =
      round.run.makes_shards() ? MadeShard::from(result.data) : std::nullopt;
  const bool is_stored =
      made && the_.origin.has(made->blob) &&
      the_.origin.is_given(made->blob.hash, the_.members[result.peer].identity.signing_key);
  return is_stored ? std::optional(made->blob) : std::nullopt;
}

// Makes the result count. Returns false if it has to be dropped.
bool Rounds::take(Round& round, Span span, const ResultVerifier::Result& result, Time now) {
  if (!round.session->connection || round.session->backlog() >= most_backlog ||
      the_.states.is_outdated(round.run, span)) {
    stuck_.insert(round.id);
    round.explained = false;
    return false;
  }
  Session& session = *round.session;
  const std::optional<BlobRef> made = made_shard(round, result);
  if (round.run.makes_shards() && !made) return due_.insert(round.id), false;
  if (const std::string excess = result.large || made ? the_.rights.excess(session.user.signing_key,
                                                                           (made ? made : result.large)->size)
                                                      : "";
      !excess.empty()) {
    if (span.count == 1)
      fail_task(
          round,
          the_.verifier.failure({{result.peer}}, span.first, "its result cannot wait to be taken: " + excess),
          now);
    return false;
  }
  for (ShardIndex shard = span.first; shard < span.end(); ++shard) {
    if (round.task(shard)->finished) continue;
    ++the_.members[result.peer].tasks_done;
    ++tasks_done_;
    if (round.run.state() != 0) the_.states.on_result(round.run, shard);
    if (const Trouble* trouble = round.trouble(shard)) tell_of_failures(session, *trouble);
    the_.failures.on_success(result.peer, round.trouble(shard), round.setbacks, now);
    for (const PeerId runner : round.task(shard)->runners) {
      if (runner != no_peer && runner != result.peer) the_.failures.on_overtaken(runner, round.setbacks, now);
    }
    end_task(round, shard, now);
  }
  const bool is_trusted = the_.members[result.peer].trusted();
  if (made) {
    // The driver pins it when it gets this far.
    the_.origin.give(made->hash, session.user.signing_key);
    the_.origin.keep_until(made->hash, now + OriginBlobs::resume_period);
  }
  if (!result.large) {
    round.gathered.mutable_trusted()->push_back(is_trusted ? 1 : 0);
    return gather(round, add_result(round.gathered, span, result.data)), true;
  }

  round.operation->has_large_results = true;
  the_.origin.hold_for(result.large->hash, session.user.signing_key);
  session.requests.at(round.number).results.emplace(span.end() - 1, result.large->hash);
  deliver_at_ = now;
  pb::Results::Large& kept = *round.gathered.add_large();
  kept.set_shard(span.first);
  kept.set_count(span.count);
  kept.set_trusted(is_trusted);
  result.large->write_to(*kept.mutable_blob());
  gather(round, kept.ByteSizeLong());
  return true;
}

void Rounds::end_task(Round& round, ShardIndex shard, Time now) {
  Task& task = *round.task(shard);
  while (task.is_running()) the_.dispatcher.withdraw(round, shard, task.runners[0], now);
  task.finished = true;
  --round.unfinished;
  round.troubles.erase(shard);
  if (auto votes = round.open_votes.extract(shard)) the_.verifier.discard(votes.mapped());
}

// A task that is run again for a check, as a backup or after an error would only say the same again.
bool Rounds::take_output(Round& round, PeerId peer, const pb::TaskOutput& output) {
  const Task* task = round.task(output.shard());
  const Trouble* trouble = round.trouble(output.shard());
  if (round.is_audit || task == nullptr || task->runners.front() != peer ||
      round.open_votes.contains(output.shard()) || (trouble != nullptr && !trouble->tries.empty()) ||
      round.output_bytes > limits::round_output_bytes || !can_receive(*round.session))
    return false;
  pb::TaskOutput& kept = *round.gathered.add_outputs();
  kept.set_shard(output.shard());
  kept.set_is_error(output.is_error());
  kept.set_text(output.text().substr(0, limits::task_output_bytes));
  round.output_bytes += kept.ByteSizeLong();
  if (round.output_bytes > limits::round_output_bytes) {
    kept.set_is_error(true);
    kept.set_text(fmt::format("the round has printed over {}, and the rest is left out\n",
                              format_size(limits::round_output_bytes)));
  }
  gather(round, kept.ByteSizeLong());
  return true;
}

void Rounds::on_results(Peer& peer, const pb::Results& results, Time now) {
  Round* round = find(RoundId{results.round()});
  if (round == nullptr || peer.record.quarantined()) return;
  if (round->run.uses_trees()) trees_due_.insert(round->id);
  if (!results.failures().empty()) end_trees(*round, now);
  bool has_news = false;
  for (const pb::TaskOutput& output : results.outputs()) has_news |= take_output(*round, peer.id, output);
  std::uint32_t answered = 0;
  std::uint64_t bytes = 0;
  const auto was_asked = [&](ShardIndex shard) {
    Task* task = round->task(shard);
    if (task == nullptr || !task->runs_on(peer.id)) return false;
    task->remove_runner(peer.id);
    ++answered;
    bytes += round->version->blobs[shard].size;
    return true;
  };

  std::uint64_t claimed = 0;  // so that no message costs more than the round
  // Null for a large result that the peer has not stored as it must.
  const auto on_span = [&](Span span, const ResultVerifier::Result* result) {
    if (round->trees) round->trees->joins.on_arrived(peer.id, span);
    if (is_joined(*round, peer.id, span)) return has_news = true, on_joined(*round, span, result, now);
    claimed += span.count;
    if (span.count > 1 && claimed > round->tasks.size()) return;
    const bool is_folded = span.count > 1 || round->audited;
    const bool is_sound = result != nullptr && (!is_folded || covers_only_its_own(*round, span, peer.id));
    const std::uint32_t before = answered;
    for (std::uint32_t i = 0; i < span.count; ++i) {
      if (was_asked(span.first + i) && !is_sound) round->troubles[span.first + i].refusers.push_back(peer.id);
    }
    if (answered == before || !is_sound) return;
    is_folded ? on_folded(*round, span, *result, now) : on_result(*round, span.first, *result, now);
  };

  for_each_result(results, [&](Span span, std::string_view data) {
    const ResultVerifier::Result result{peer.id, data};
    on_span(span, !round->run.makes_shards() || made_shard(*round, result) ? &result : nullptr);
  });
  for (const pb::Results::Large& large : results.large()) {
    const ResultVerifier::Result result{peer.id, {}, BlobRef::from(large.blob())};
    const bool is_stored =
        result.large && the_.origin.has_for_round(*result.large) &&
        the_.origin.is_given(result.large->hash, peer.identity.signing_key) &&
        (!is_unhashed(result.large->hash) || (peer.trusted() && !round->run.is_compared()));
    on_span(span_of(large), is_stored && !round->run.makes_shards() ? &result : nullptr);
  }
  for (const pb::TaskFailure& failure : results.failures()) {
    if (was_asked(failure.shard())) take_failure(*round, peer.id, failure, now);
  }
  if (answered == 0) return has_news ? finish_if_done(*round, now) : void();
  round->session->relies_on[peer.id];

  if (round->tracer) round->tracer->on_answered(peer.id, results, answered, bytes, now);
  const Duration waited = the_.watchdog.on_answered(peer.id, round->grant, round->id, answered, now);
  const std::uint64_t busy = std::min<std::uint64_t>(results.busy_micros(), 1ULL << 40);
  round->longest_wait =
      std::max({round->longest_wait, waited, Duration(std::chrono::microseconds(busy / answered))});
  if (results.failures().empty() && round->tasks.size() > 1) round->efforts.push_back({peer.id, bytes, busy});
  if (!round->troubles.empty()) due_.insert(round->id);
  finish_if_done(*round, now);
}

void Rounds::gather(Round& round, std::size_t bytes) {
  round.gathered_bytes += bytes;
  round.session->gathered_bytes += bytes;
  if (round.gathered_bytes >= limits::batch_bytes && round.unfinished > 0) deliver(round);
}

void Rounds::deliver(Round& round) {
  if (round.gathered_bytes == 0) return;
  round.session->gathered_bytes -= std::exchange(round.gathered_bytes, 0);
  round.gathered.set_round(raw(round.number));
  the_.sessions.send(*round.session, std::exchange(round.gathered, {}));
}

void Rounds::finish_if_done(Round& round, Time now) {
  if (round.unfinished > 0) {
    pace_soon(round);
    if (round.gathered_bytes == 0) return;
    gathering_.insert(round.id);
    deliver_at_ = std::min(deliver_at_, now + delivery_period);
    return;
  }
  if (round.is_audit) return erase(round);
  if (round.tracer) *round.gathered.mutable_trace() = round.tracer->finish(now);
  deliver(round);
  if (round.timed_since != never) time_for_choice(round, now);
  ++by_latency_[latency::bucket_of(now - round.submitted)];
  time_in_rounds_ += now - round.submitted;
  ++round.session->rounds_done;
  the_.grants.learn_time(round.grant, round.run.operation(), round.longest_wait);
  the_.serving.learn_pace(*round.version, round.grant, round.run.operation(), round.efforts);
  the_.serving.measure(round.efforts);
  erase(round);
}

void Rounds::on_peer_suspect(PeerId peer) {
  end_trees_with(peer);
  for (const RoundId id : the_.watchdog.rounds_on(peer)) due_.insert(id);
}

void Rounds::on_peer_lost(PeerId peer) {
  for (const RoundId id : the_.watchdog.rounds_on(peer)) {
    Round& round = rounds_.at(id);
    for (Task& task : round.tasks) task.remove_runner(peer);
    if (round.tracer) round.tracer->on_lost(peer, the_.out.now());
    due_.insert(id);
  }
  the_.watchdog.on_lost(peer);
  end_trees_with(peer);
}

void Rounds::explain(Round& round, const Dispatcher::Outcome& outcome) {
  const std::optional<ShardIndex>& waiting = outcome.waiting;
  std::string reason = outcome.unchecked.empty() ? "" : "waiting for another peer to check a result";
  if (waiting) {
    const Trouble* trouble = round.trouble(*waiting);
    const Shard& shard = the_.replicas.at(round.version->blobs[*waiting].hash);
    reason = why_unserved(the_.members, the_.origin, shard);
    if (reason.empty() && trouble != nullptr) reason = trouble->refusal;
    if (!reason.empty())
      reason = fmt::format("waiting for shards of \"{}\": {}", round.version->dataset(), reason);
  }
  if (std::exchange(round.waiting, reason) == reason) return;
  round.session->waiting = reason;
  pb::Reply reply;
  reply.set_number(raw(round.number));
  reply.set_waiting(reason);
  the_.sessions.send(*round.session, std::move(reply));
}

void Rounds::settle(Round& round, const Dispatcher::Outcome& outcome, Time now) {
  if (outcome.stuck)
    stuck_.insert(round.id);
  else
    stuck_.erase(round.id);
  pace_soon(round);
  round.explained = explain_;
  if (!round.is_audit &&
      (explain_ || (!outcome.waiting && outcome.unchecked.empty() && !round.waiting.empty())))
    explain(round, outcome);
  const std::size_t unfinished = round.unfinished;
  for (const ShardIndex shard : outcome.failed) on_out_of_tries(round, shard, now);
  for (const ShardIndex shard : outcome.unchecked) find_checker(round, shard, now);
  for (const ShardIndex shard : outcome.late) replace_checker(round, shard, now);
  if (round.unfinished == unfinished) return;
  if (round.unfinished > 0) deliver(round);
  finish_if_done(round, now);
}

// One round from each driver in turn.
void Rounds::start_queued(Time now) {
  while (!queueing_.empty()) {
    std::erase_if(queueing_, [&](const Session::Key& key) {
      Session* session = the_.sessions.find(key);
      if (session == nullptr || session->queue.empty() || session->started_tasks >= most_started_tasks ||
          !can_receive(*session)) {
        return true;
      }
      Round& round = rounds_.at(session->queue.front());
      if (round.run.state() != 0 &&
          (!the_.states.is_durable(round.run) || the_.states.is_skipping(round.run))) {
        logging_.insert(key);
        return true;
      }
      if (pb::Reply reply; round.run.is_update()) {
        reply.set_number(raw(round.number));
        reply.set_logged(true);
        the_.sessions.send(*session, std::move(reply));
      }
      session->queue.pop_front();
      round.started = true;
      session->started_tasks += round.counted_tasks = round.tasks.size();
      exempt_from_folding(round);
      choose_trees(round, now);
      if (the_.dispatcher.start(round, now).stuck) stuck_.insert(round.id);
      return false;
    });
  }
  share_frames_with_audits(now);
  the_.dispatcher.flush();
}

void Rounds::every_second(Time now) {
  the_.verifier.dismiss_checkers(now);
  explain_ = true;
  trees_due_ = with_trees_;
  for (const RoundId id : stuck_) {
    Round& round = rounds_.at(id);
    for (auto& [shard, trouble] : round.troubles) trouble.forget_refusals();
    // A round that waits only for a change of plan can wait all night at no cost.
    if (!round.explained || !round.troubles.empty() || !round.open_votes.empty()) due_.insert(id);
  }
}

void Rounds::follow_states(Time now) {
  const States::News news = the_.states.take_news();
  if (news.written) queueing_.merge(std::exchange(logging_, {}));
  for (const RoundId id : stuck_) {
    if (!news.skipped) break;
    for (auto& [shard, trouble] : rounds_.at(id).troubles) trouble.forget_refusals();
    due_.insert(id);
  }
  std::set<RoundId> lost;
  for (const StateId state : news.lost) {
    for (const auto& [id, round] : rounds_) {
      if (round.run.state() == raw(state)) lost.insert(id);
    }
  }
  for (const RoundId id : lost) {
    const Round& round = rounds_.at(id);
    the_.sessions.send(
        *round.session,
        failure_reply(round.number, {Error::Kind::failed, "the state has been opened again or removed"}));
    cancel(id, now);
  }
}

void Rounds::flush(Time now) {
  follow_states(now);
  start_audits(now);
  const bool settled = update(was_settling_, the_.members.settling());
  if (update(seen_epoch_, the_.replicas.epoch()) || settled) due_.insert(stuck_.begin(), stuck_.end());
  while (!due_.empty()) {
    const RoundId id = due_.extract(due_.begin()).value();
    Round& round = rounds_.at(id);
    if (round.audited)
      advance_fold_audit(round, now);
    else if (can_receive(*round.session) && !the_.states.is_skipping(round.run))
      settle(round, the_.dispatcher.advance(round, now), now);
    else {
      stuck_.insert(id);
      round.explained = false;
    }
  }
  explain_ = false;
  for (const RoundId id : std::exchange(trees_due_, {})) advance_trees(rounds_.at(id), now);
  for (const RoundId id : std::exchange(pacing_, {})) pace(rounds_.at(id), now);
  if (now >= deliver_at_) {
    for (const RoundId id : std::exchange(gathering_, {})) deliver(rounds_.at(id));
  }
  if (gathering_.empty()) deliver_at_ = never;
  the_.out.wake_at(std::min(deliver_at_, audit_at_));
  // Last, so that no later change of plan can overtake the frames of whole rounds.
  start_queued(now);
}

}  // namespace warmgrid::coordinator
