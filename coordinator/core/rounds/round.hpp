// The coordinator's record of one round.
#pragma once

#include <array>

#include "coordinator/core/data/profiling_subset.hpp"
#include "coordinator/core/data/task_assignment.hpp"
#include "coordinator/core/membership/driver_sessions.hpp"
#include "coordinator/core/rounds/auditor.hpp"
#include "coordinator/core/rounds/failure_tracker.hpp"
#include "coordinator/core/rounds/result_joins.hpp"
#include "coordinator/core/rounds/result_verifier.hpp"
#include "coordinator/core/rounds/round_tracer.hpp"
#include "coordinator/core/rounds/value_spread.hpp"
#include "warmgrid/fold_tree.hpp"

namespace warmgrid::coordinator {

struct Task {
  // Filled from the front: the first runner, then backups. None is dropped to make room for another, or a
  // task that is late everywhere would be passed round for ever.
  std::array<PeerId, 3> runners{no_peer, no_peer, no_peer};
  bool finished = false;

  [[nodiscard]] bool is_running() const { return runners.front() != no_peer; }
  [[nodiscard]] bool has_room() const { return runners.back() == no_peer; }
  [[nodiscard]] bool runs_on(PeerId peer) const { return std::ranges::find(runners, peer) != runners.end(); }
  void add_runner(PeerId peer) { *std::ranges::find(runners, no_peer) = peer; }
  void remove_runner(PeerId peer) { std::ranges::fill(std::ranges::remove(runners, peer), no_peer); }
};

struct ValueTrees {
  std::set<PeerId> peers;  // that have reported, and so keep something
  std::map<Hash, ValueSpread> spreads;
  ResultJoins joins;
  std::set<std::tuple<PeerId, ShardIndex, std::uint32_t>> joined;  // who has been told to make which spans
};

struct Round {
  RoundId id{};
  Session* session = nullptr;
  RequestNumber number{};
  GrantId grant{};
  const Version* version = nullptr;
  pb::Run run;  // with no shards

  std::vector<ShardIndex> shards;  // rising; empty in a whole round
  std::vector<Task> tasks;         // by position in `shards`, or by shard in a whole round
  std::size_t unfinished = 0;
  std::size_t first_unfinished = 0;                // a position, or an earlier one
  std::map<PeerId, ShardIndex> awaited_positions;  // of the driver, until which peers hold results
  bool started = false;
  std::size_t counted_tasks = 0;  // among its session's started ones
  std::map<ShardIndex, Trouble> troubles;
  Setbacks setbacks;
  Time submitted;
  Time timed_since = never;           // for the choice between trees and the direct way
  std::unique_ptr<ValueTrees> trees;  // if it began with them
  std::unique_ptr<RoundTracer> tracer;
  std::shared_ptr<const ProfilingSubset> subset;
  std::optional<pb::Check> check;
  std::map<ShardIndex, Votes> open_votes;  // of checked tasks that have a result, but not two that agree
  Findings findings;
  std::shared_ptr<OperationRecord> operation;
  bool is_audit = false;        // the driver knows nothing of it
  PeerId preferred = no_peer;   // to give its second result
  bool is_retry = false;        // that peer has lost this task before
  std::optional<Span> audited;  // the shards of a folded result, all of which that peer runs and folds
  bool is_dispatched = false;   // to it
  Time given_up_at = never;
  std::string waiting;  // what the driver was last told

  bool explained = false;  // nothing has changed since

  pb::Results gathered;  // not sent to the driver yet
  std::size_t gathered_bytes = 0;
  std::size_t output_bytes = 0;  // that its tasks have printed
  std::vector<Effort> efforts;
  Duration longest_wait{};

  // Those that peers must fetch to run it.
  [[nodiscard]] std::vector<Hash> blobs() const {
    std::vector<Hash> all;
    if (const auto blob = BlobRef::from(run.parameters().blob())) all.push_back(blob->hash);
    for (const pb::BlobRef& blob : run.broadcasts()) all.push_back(BlobRef::from(blob).value().hash);
    return all;
  }
  [[nodiscard]] ShardIndex shard_at(std::size_t position) const {
    return shards.empty() ? static_cast<ShardIndex>(position) : shards[position];
  }
  // Null for a shard that is not part of the round.
  Task* task(ShardIndex shard) {
    if (shards.empty()) return shard < tasks.size() ? &tasks[shard] : nullptr;
    const auto found = std::ranges::lower_bound(shards, shard);
    return found != shards.end() && *found == shard ? &tasks[found - shards.begin()] : nullptr;
  }
  [[nodiscard]] bool has_voted(ShardIndex shard, PeerId peer) const {
    const auto votes = open_votes.find(shard);
    return votes != open_votes.end() && std::ranges::count(votes->second, peer, &Vote::peer) > 0;
  }
  Trouble* trouble(ShardIndex shard) {
    const auto found = troubles.find(shard);
    return found == troubles.end() ? nullptr : &found->second;
  }
};

}  // namespace warmgrid::coordinator
