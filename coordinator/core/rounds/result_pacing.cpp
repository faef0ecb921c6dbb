// Keeps a round's large results from piling up here: peers hold them until the driver has nearly come to
// them.
//
// The driver's position is the first shard that is unfinished, or whose large result it has yet to take.
#include "coordinator/core/rounds/rounds.hpp"
#include "protocol/messages/results.hpp"

namespace warmgrid::coordinator {

void Rounds::free_unused(const Peer& peer, const pb::Results& results) {
  for (const pb::Results::Large& large : results.large()) {
    const auto blob = BlobRef::from(large.blob());
    if (blob && the_.origin.is_given(blob->hash, peer.identity.signing_key))
      the_.origin.on_reported(blob->hash);
  }
}

void Rounds::on_taken(Session& session, const pb::Position& taken) {
  const auto found = session.requests.find(RequestNumber{taken.round()});
  if (found == session.requests.end()) return;
  Request& request = found->second;
  while (!request.results.empty() && request.results.begin()->first < taken.shard())
    the_.origin.release_for(request.results.extract(request.results.begin()).mapped(),
                            session.user.signing_key);
  if (request.round) pace_soon(rounds_.at(*request.round));
  if (!request.empty()) return;
  if (request.on_all_taken) request.on_all_taken(the_.out.now());
  session.requests.erase(found);
}

void Rounds::on_unattended(Session& session, RequestNumber number) {
  const auto found = session.requests.find(number);
  if (found == session.requests.end() || !found->second.round) return;
  Round& round = rounds_.at(*found->second.round);
  round.run.clear_result_window();
  pace_soon(round);
}

void Rounds::on_awaited(PeerId peer, const pb::Position& awaited) {
  Round* round = find(RoundId{awaited.round()});
  if (round == nullptr || round->is_audit || !round->started)
    return tell_reached(peer, RoundId{awaited.round()}, past_all_shards);
  end_trees(*round, the_.out.now());
  round->awaited_positions[peer] = awaited.shard();
  pace_soon(*round);
  if (!round->troubles.empty()) due_.insert(round->id);
  // Its driver may take no more until a later round has given something.
  round->session->started_tasks -= std::exchange(round->counted_tasks, 0);
  if (!round->session->queue.empty()) queueing_.insert(round->session->key);
}

void Rounds::pace_soon(const Round& round) {
  if (!round.awaited_positions.empty()) pacing_.insert(round.id);
}

void Rounds::pace(Round& round, Time now) {
  while (round.tasks[round.first_unfinished].finished) ++round.first_unfinished;
  const ShardIndex unfinished = round.shard_at(round.first_unfinished);
  const auto& untaken = round.session->requests.at(round.number).results;
  const ShardIndex position = round.run.result_window() == 0 ? past_all_shards
                              : untaken.empty()              ? unfinished
                                                             : std::min(unfinished, untaken.begin()->first);
  round.run.set_reached(position);
  std::erase_if(round.awaited_positions, [&](const auto& entry) {
    const auto& [peer, awaited] = entry;
    const bool is_reached = awaited <= position;
    const bool is_waited_for = position == unfinished && round.tasks[round.first_unfinished].runs_on(peer);
    the_.watchdog.set_holding(peer, round.grant, round.id, !is_reached && !is_waited_for, now);
    if (is_reached) tell_reached(peer, round.id, position);
    return is_reached;
  });
}

void Rounds::tell_reached(PeerId peer, RoundId round, ShardIndex shard) {
  if (!the_.members[peer].connected()) return;
  pb::Position& reached = *the_.out.note_to(the_.members[peer].connection).add_reached();
  reached.set_round(raw(round));
  reached.set_shard(shard);
}

}  // namespace warmgrid::coordinator
