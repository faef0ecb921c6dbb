// Sends tasks to peers: whole rounds in shared frames, and backups and retries one peer at a time.
#pragma once

#include "coordinator/core/data/app_grants.hpp"
#include "coordinator/core/rounds/round.hpp"
#include "coordinator/core/rounds/task_watchdog.hpp"

namespace warmgrid::coordinator {

class Dispatcher {
 public:
  Dispatcher(Membership& members, Replicas& replicas, TaskAssignment& serving, TaskWatchdog& watchdog,
             FailureTracker& failures, Grants& grants, Outbox& out)
      : members_(members),
        replicas_(replicas),
        serving_(serving),
        watchdog_(watchdog),
        failures_(failures),
        grants_(grants),
        out_(out) {}

  struct Outcome {
    std::vector<ShardIndex> failed;     // out of tries
    std::vector<ShardIndex> unchecked;  // to be checked, but held by no other peer that can work
    std::vector<ShardIndex> late;       // to be checked, and held only by peers that are late with it
    std::optional<ShardIndex> waiting;  // one that no peer runs, and none can
    bool stuck = false;                 // it must be looked at again when something changes
  };
  Outcome start(Round& round, Time now);
  void start_on(Round& round, PeerId peer, Time now);
  // Finds a peer for each unfinished task that has none, or only suspects.
  Outcome advance(Round& round, Time now) { return place(round, true, now); }

  // The peer need no longer run the task.
  void withdraw(Round& round, ShardIndex shard, PeerId peer, Time now);
  void withdraw_all(Round& round, Time now);
  // Whether whole rounds wait for `flush`. An audit that is placed meanwhile shares their frame.
  [[nodiscard]] bool has_batch() const { return !batches_.empty(); }
  void flush();

  [[nodiscard]] std::uint64_t backups() const { return backups_; }

 private:
  struct Batch : Outbox::Broadcast {
    std::size_t bytes = 0;
    std::map<ConnectionId, std::size_t> extra_bytes;  // by branch
    std::set<PeerId> idle_checkers;                   // who serve no shard, and get the frame for an audit
  };

  Outcome place(Round& round, bool urgent, Time now);
  pb::Run& add_run(const Round& round, PeerId peer);
  PeerId choose(const Round& round, ShardIndex shard, const Task& task, const Trouble* trouble,
                PeerId server);
  bool is_doomed(const Round& round, Trouble& trouble, Time now) const;
  void watch(const Round& round, PeerId peer, std::size_t tasks, bool again, Time now);

  Membership& members_;
  Replicas& replicas_;
  TaskAssignment& serving_;
  TaskWatchdog& watchdog_;
  FailureTracker& failures_;
  Grants& grants_;
  Outbox& out_;
  std::map<VersionId, Batch> batches_;
  std::uint64_t backups_ = 0;
};

}  // namespace warmgrid::coordinator
