// Rounds whose large values go from peer to peer. At any trouble, the rest of such a round takes the direct
// way.
#include "coordinator/core/rounds/rounds.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_rounds_with_trees = 4;

void tell_end(Membership& members, PeerId peer, RoundId round, bool wants_results) {
  if (!members[peer].connected()) return;
  pb::Change::ValueOrder& order = *members.change_for(peer).mutable_value();
  order.set_round(raw(round));
  order.set_end(wants_results && members[peer].can_work());
}

}  // namespace

void Rounds::choose_trees(Round& round, Time now) {
  const bool has_large_values = round.run.parameters().has_blob() || !round.run.broadcasts().empty() ||
                                (round.run.has_fold() && round.operation->has_large_results);
  if (!has_large_values || !round.shards.empty() || round.subset || round.tracer || round.run.state() != 0 ||
      with_trees_.size() >= most_rounds_with_trees ||
      the_.serving.assignment(*round.version).shards.size() < the_.settings.value_tree_peers())
    return;
  round.timed_since = now;
  if (!round.operation->trees.wants_trees()) return;
  round.run.set_uses_trees(true);
  round.trees = std::make_unique<ValueTrees>();
  with_trees_.insert(round.id);
}

// The time runs on while the driver fetches and folds the results.
void Rounds::time_for_choice(Round& round, Time now) {
  const auto record = [operation = round.operation, used_trees = round.trees != nullptr,
                       since = round.timed_since](Time end) {
    operation->trees.on_timed(used_trees, end - since);
  };
  Request& request = round.session->requests.at(round.number);
  request.results.empty() ? record(now) : void(request.on_all_taken = record);
}

void Rounds::end_trees(Round& round, Time now) {
  if (!round.run.uses_trees()) return;
  round.run.set_uses_trees(false);
  with_trees_.erase(round.id);
  trees_due_.erase(round.id);
  const bool goes_on = std::ranges::any_of(round.tasks, &Task::is_running);
  for (const PeerId peer : round.trees->peers) {
    tell_end(the_.members, peer, round.id, goes_on);
    the_.watchdog.set_holding(peer, round.grant, round.id, false, now);
  }
}

void Rounds::end_trees_with(PeerId peer) {
  for (const RoundId id : std::set(with_trees_)) {
    if (Round& round = rounds_.at(id); round.trees->peers.contains(peer)) end_trees(round, the_.out.now());
  }
}

void Rounds::on_value(const Peer& peer, const pb::ValueReport& report, Time now) {
  Round* round = find(RoundId{report.round()});
  const bool takes_part = round != nullptr && round->run.uses_trees() &&
                          (round->trees->peers.contains(peer.id) ||
                           std::ranges::count(the_.watchdog.rounds_on(peer.id), round->id) > 0);
  if (!takes_part) return tell_end(the_.members, peer.id, RoundId{report.round()}, round != nullptr);
  ValueTrees& trees = *round->trees;
  trees.peers.insert(peer.id);
  trees_due_.insert(round->id);
  const auto blob = BlobRef::from(report.blob());
  if (!blob || !peer.can_work()) return end_trees(*round, now);
  if (report.kind() == pb::ValueReport::HELD) {
    if (!take_held(*round, peer, report, now)) end_trees(*round, now);
  } else if (report.kind() == pb::ValueReport::FAILED || !is_parameter_of(*round, *blob)) {
    end_trees(*round, now);
  } else {
    ValueSpread& spread = trees.spreads.try_emplace(blob->hash, *blob).first->second;
    report.kind() == pb::ValueReport::WANTED ? spread.on_wanted(peer.id)
                                             : spread.on_fetched(the_.members, peer.id);
  }
}

bool Rounds::is_parameter_of(const Round& round, const BlobRef& blob) {
  const auto is_it = [&](const pb::BlobRef& each) { return BlobRef::from(each) == blob; };
  return is_it(round.run.parameters().blob()) || std::ranges::any_of(round.run.broadcasts(), is_it);
}

bool Rounds::take_held(Round& round, const Peer& peer, const pb::ValueReport& report, Time now) {
  const Span span{report.shard(), report.count()};
  const Duration elapsed = now - round.timed_since;
  if (!peer.trusted() || !(is_joined(round, peer.id, span) || covers_only_its_own(round, span, peer.id)) ||
      !round.trees->joins.on_held(peer.id, span, BlobRef::from(report.blob()).value(),
                                  now + std::clamp<Duration>(4 * elapsed, 1s, 5s)))
    return false;
  if (is_joined(round, peer.id, span)) return true;
  rely_on(round, peer.id);
  round.longest_wait = std::max(round.longest_wait, elapsed);
  Effort& effort = round.efforts.emplace_back(Effort{peer.id, 0, report.busy_micros()});
  for (ShardIndex shard = span.first; shard < span.end(); ++shard)
    effort.bytes += round.version->blobs[shard].size;
  return true;
}

bool Rounds::is_joined(const Round& round, PeerId peer, Span span) {
  return round.trees && round.trees->joined.contains({peer, span.first, span.count});
}

// Once the trees have ended, its parts are on their way.
void Rounds::on_joined(Round& round, Span span, const ResultVerifier::Result* result, Time now) {
  if (!round.run.uses_trees()) return;
  std::vector<PeerId> runners;
  for (const Task& task : std::span(round.tasks).subspan(span.first, span.count)) {
    if (!task.finished) runners.push_back(task.runners.front());
  }
  if (runners.empty()) return;
  if (result == nullptr || !take(round, span, *result, now)) return end_trees(round, now);
  for (const PeerId runner : runners) {
    if (runner == no_peer) continue;
    ++the_.members[runner].tasks_done;
    --the_.members[result->peer].tasks_done;
  }
}

void Rounds::advance_trees(Round& round, Time now) {
  ValueTrees& trees = *round.trees;
  if (!round.troubles.empty() || !trees.joins.advance(the_.members, round, now)) return end_trees(round, now);
  for (auto& [name, spread] : trees.spreads) spread.advance(the_.members, round.id);
  std::map<PeerId, bool> holds_all;
  for (ShardIndex shard = 0; shard < round.tasks.size(); ++shard) {
    if (round.tasks[shard].is_running())
      holds_all.try_emplace(round.tasks[shard].runners.front(), true).first->second &=
          trees.joins.covers(shard);
  }
  for (const auto& [peer, is_holding] : holds_all) {
    if (trees.peers.contains(peer)) the_.watchdog.set_holding(peer, round.grant, round.id, is_holding, now);
  }
}

}  // namespace warmgrid::coordinator
