#include "coordinator/core/rounds/dispatcher.hpp"

namespace warmgrid::coordinator {
namespace {

// How long a task that is out of tries waits for its round to show whether its peers were at fault.
constexpr Duration doubt_period = 5s;
// Every peer of a batch gets the audits that share its frame. Beyond this in all, a signature is cheaper.
constexpr std::size_t most_shared_bytes = 32 * KiB;
constexpr std::size_t most_branch_bytes = 8 * KiB;  // of audits for one relay and its children

bool needs_backup(const Round& round, const Peer& peer) {
  return peer.standing.suspect() || round.setbacks.failing.contains(peer.id);
}

}  // namespace

void Dispatcher::watch(const Round& round, PeerId peer, std::size_t tasks, bool again, Time now) {
  if (round.tracer) round.tracer->on_dispatched(members_[peer], tasks, again, now);
  watchdog_.on_dispatched(peer, round.grant, round.id, static_cast<std::uint32_t>(tasks),
                          grants_.usual_time(round.grant, round.run.operation()),
                          round.run.parameters().has_blob() || round.operation->has_large_results, now);
}

Dispatcher::Outcome Dispatcher::start(Round& round, Time now) {
  if (!round.shards.empty() || round.subset) return place(round, false, now);
  const Assignment& assignment = serving_.assignment(*round.version);
  Batch& batch = batches_[round.version->id];
  const bool first_in_batch = batch.frame.runs().empty();
  std::size_t served = 0;
  bool on_suspect = false;
  for (const auto& [peer, shards] : assignment.shards) {
    for (const ShardIndex shard : shards) round.tasks[shard].runners[0] = peer;
    watch(round, peer, shards.size(), false, now);
    if (first_in_batch) batch.peers.push_back(members_[peer].connection);
    served += shards.size();
    on_suspect |= members_[peer].standing.suspect();
  }
  *batch.frame.add_runs() = round.run;
  batch.bytes += round.run.ByteSizeLong();
  if (batch.bytes >= limits::batch_bytes) flush();
  return {.stuck = on_suspect || served < round.tasks.size()};
}

void Dispatcher::start_on(Round& round, PeerId peer, Time now) {
  for (Task& task : round.tasks) task.add_runner(peer);
  add_run(round, peer).mutable_shards()->Add(round.shards.begin(), round.shards.end());
  watch(round, peer, round.tasks.size(), true, now);
}

void Dispatcher::flush() {
  for (auto& [version, batch] : batches_) {
    if (!batch.peers.empty()) out_.broadcast(std::move(batch));
  }
  batches_.clear();
}

PeerId Dispatcher::choose(const Round& round, ShardIndex shard, const Task& task, const Trouble* trouble,
                          PeerId server) {
  const auto running = static_cast<std::size_t>(
      std::ranges::count_if(task.runners, [](PeerId peer) { return peer != no_peer; }));
  if (!task.has_room() ||
      (trouble != nullptr && trouble->tries.size() + running >= FailureTracker::most_tries))
    return no_peer;
  // An error would only repeat on the same peer. A crash may have been bad luck, such as a shortage of
  // memory.
  const bool may_repeat = trouble != nullptr && !task.is_running() && !trouble->tries.empty() &&
                          trouble->tries.back().failure.kind() == pb::TaskFailure::CRASH;
  PeerId best = no_peer;
  std::tuple<bool, int, bool> best_order;
  for (const Holder& holder : replicas_.at(round.version->blobs[shard].hash).holders) {
    const auto rank = serving_.rank(holder);
    if (!rank || task.runs_on(holder.peer) ||
        (task.is_running() && needs_backup(round, members_[holder.peer])))
      continue;
    const bool tried = trouble != nullptr && trouble->tried(holder.peer);
    if ((tried && !may_repeat) || round.has_voted(shard, holder.peer)) continue;
    if (trouble != nullptr && std::ranges::count(trouble->refusers, holder.peer) > 0) continue;
    const bool is_pinned = round.subset && holder.peer == server && !members_[server].standing.suspect() &&
                           members_[server].stays();
    const std::tuple order{tried, is_pinned ? 0 : *rank, holder.peer != server};
    if (best == no_peer || order < best_order) {
      best = holder.peer;
      best_order = order;
    }
  }
  return best;
}

bool Dispatcher::is_doomed(const Round& round, Trouble& trouble, Time now) const {
  if (trouble.tries.empty() || members_.settling()) return false;
  if (!trouble.exhausted_at) trouble.exhausted_at = now;
  // A peer that holds results will show nothing until the driver has passed this task.
  const auto may_end = [&](const Task& task) {
    return task.is_running() && !round.awaited_positions.contains(task.runners.front());
  };
  return now >= *trouble.exhausted_at + doubt_period || !failures_.doubts(trouble) ||
         std::ranges::none_of(round.tasks, may_end);
}

pb::Run& Dispatcher::add_run(const Round& round, PeerId peer) {
  const auto batch = round.is_audit ? batches_.find(round.version->id) : batches_.end();
  if (batch == batches_.end()) return *members_.frame_to(peer).add_runs() = round.run;
  Batch& shared = batch->second;
  const ConnectionId connection = members_[peer].connection;
  if (!serving_.assignment(*round.version).shards.contains(peer) && shared.idle_checkers.insert(peer).second)
    shared.peers.push_back(connection);
  const std::size_t bytes = round.run.ByteSizeLong() + sizeof(LinkKey);
  std::size_t& branch_bytes = shared.extra_bytes[out_.routes().branch_of(connection)];
  pb::Run* run = nullptr;
  if ((shared.bytes + bytes) * shared.peers.size() <= most_shared_bytes) {
    run = shared.frame.add_runs();
    shared.bytes += bytes;
  } else if (out_.routes().has_tree() && branch_bytes + bytes <= most_branch_bytes) {
    branch_bytes += bytes;
    run = &shared.extras.emplace_back(connection, pb::Run()).second;
  } else {
    return *members_.frame_to(peer).add_runs() = round.run;
  }
  (*run = round.run).set_to(members_[peer].identity.link_key.str());
  return *run;
}

Dispatcher::Outcome Dispatcher::place(Round& round, bool urgent, Time now) {
  const Assignment& assignment = serving_.assignment(*round.version);
  const auto is_sound = [&](PeerId peer) { return peer != no_peer && !needs_backup(round, members_[peer]); };
  Outcome outcome;
  std::map<PeerId, std::vector<ShardIndex>> orders;
  std::vector<ShardIndex> unplaced;
  for (std::size_t position = 0; position < round.tasks.size(); ++position) {
    Task& task = round.tasks[position];
    if (task.finished || std::ranges::any_of(task.runners, is_sound)) continue;
    const ShardIndex shard = round.shard_at(position);
    Trouble* trouble = round.trouble(shard);
    if (trouble != nullptr) failures_.discount_benched(*trouble);
    const PeerId peer = choose(round, shard, task, trouble,
                               round.preferred != no_peer ? round.preferred
                               : round.subset             ? round.subset->server(shard)
                                                          : assignment.server[shard]);
    outcome.stuck |= !is_sound(peer);
    if (peer == no_peer) {
      if (!task.is_running())
        unplaced.push_back(shard);
      else if (round.open_votes.contains(shard))
        outcome.late.push_back(shard);
      continue;
    }
    // A suspect keeps its task, and whichever copy answers first counts.
    if (task.is_running()) ++backups_;
    task.add_runner(peer);
    orders[peer].push_back(shard);
  }
  for (const auto& [peer, shards] : orders) {
    pb::Run& run = add_run(round, peer);
    run.mutable_shards()->Add(shards.begin(), shards.end());
    run.set_urgent(urgent);
    run.clear_fold();
    if (!round.open_votes.empty() || !members_[peer].trusted()) run.set_is_compared(true);
    watch(round, peer, shards.size(), urgent, now);
  }
  for (const ShardIndex shard : unplaced) {
    Trouble* trouble = round.trouble(shard);
    if (round.open_votes.contains(shard) &&
        (trouble == nullptr || trouble->tries.size() < FailureTracker::most_tries))
      outcome.unchecked.push_back(shard);
    else if (trouble != nullptr && is_doomed(round, *trouble, now))
      outcome.failed.push_back(shard);
    else if (!outcome.waiting && (trouble == nullptr || trouble->tries.empty()))
      outcome.waiting = shard;
  }
  return outcome;
}

void Dispatcher::withdraw(Round& round, ShardIndex shard, PeerId peer, Time now) {
  round.task(shard)->remove_runner(peer);
  watchdog_.on_withdrawn(peer, round.grant, round.id, 1, now);
  auto& cancels = *members_.frame_to(peer).mutable_cancels();
  if (cancels.empty() || cancels.rbegin()->round() != raw(round.id)) cancels.Add()->set_round(raw(round.id));
  cancels.rbegin()->add_shards(shard);
}

void Dispatcher::withdraw_all(Round& round, Time now) {
  std::map<PeerId, std::uint32_t> counts;
  for (Task& task : round.tasks) {
    for (PeerId& peer : task.runners) {
      if (peer != no_peer) ++counts[std::exchange(peer, no_peer)];
    }
  }
  for (const auto& [peer, count] : counts) {
    watchdog_.on_withdrawn(peer, round.grant, round.id, count, now);
    members_.frame_to(peer).add_cancels()->set_round(raw(round.id));
  }
}

}  // namespace warmgrid::coordinator
