// The peer's workers: which grants they serve, which tasks go to them, and when they start and stop.
#pragma once

#include "peer/core/workers/state_replica.hpp"
#include "protocol/trust/grant.hpp"

namespace warmgrid::peer {

class WorkerPool {
 public:
  // `grid` is the pinned root key: no code runs that does not lead to it.
  WorkerPool(const SigningKey& grid, const RevocationSet& revoked, bool founder_only,
             Worker::Surroundings around)
      : grid_(grid), revoked_(revoked), founder_only_(founder_only), the_(around) {}

  void open_grant(const pb::Change::OpenGrant& open, Time now);
  void close_grant(GrantId id, Time now);
  void on_revocations(Time now);
  void on_state_news(const pb::StateNews& news, Time now);
  void run(const pb::Run& run, Time now);
  void cancel(const pb::Cancel& cancel, Time now);
  void on_value_order(const pb::Change::ValueOrder& order, Time now);
  void probe(GrantId id, Time now);
  void on_connection_lost(Time now);
  // While there is a reason, no worker runs and every task is refused.
  void set_paused(const std::string& reason);
  [[nodiscard]] bool is_paused() const { return !paused_.empty(); }
  [[nodiscard]] const std::string& pause() const { return paused_; }
  void restart_workers();
  // All that they have made of the dataset's shards is forgotten with them.
  void restart_workers_on(const std::string& dataset);
  // Restarts the workers of the users who have gained or lost the version.
  void on_readers_changed(const Slice::Version& before, const Slice::Version& after);
  [[nodiscard]] std::vector<Activity::Running> running() const;

  // The shard has come into the slice, or its blob has become readable.
  void offer(ShardKey key);
  void retract(ShardKey key);
  // At the next flush, tells the cache if no running worker has yet to prepare the blob.
  void check_prepared(const Hash& blob) { to_check_.insert(blob); }

  void on(const event::ParametersLoaded& loaded, Time now);
  void on(const event::WorkerStarted& started, Time now);
  void on(const event::WorkerOutput& output, Time now);
  void on(const event::WorkerStderr& output, Time now);
  void on(const event::Shown& shown, Time now);
  void on(const event::WorkerExited& exited, Time now);

  void flush(Time now);

 private:
  using Key = std::tuple<SigningKey, Hash, std::string>;  // user, app, dataset
  struct Entry {
    Worker worker;
    Identity user;
    std::size_t grants = 0;
    Time used;
    Time started;
    Time waiting_since = never;  // with tasks, for a place among the workers
    bool wanted_warm = false;
  };
  struct Permission {
    std::shared_ptr<const Grant> grant;  // null if it did not verify
    Entry* pooled = nullptr;
    std::string problem;
  };

  struct Kept {
    std::shared_ptr<StateReplica> replica;
    Entry* pooled;
    Time stale_at = never;  // it outlives a connection, unless the next does not mention it
  };

  Entry& hold_entry(const Grant& grant, Time now);
  void open_state(const pb::StateNews& news, Time now);
  void close_state(std::uint64_t id, Time now);
  Joiner joiner_for(TaskBatch round, const pb::Payload& parameters);
  void launch(Entry& pooled, TaskBatch batch, const pb::Payload& parameters);
  [[nodiscard]] bool has_too_many_tasks(const Identity& user) const;
  [[nodiscard]] bool refuses(const Identity& user) const {
    return founder_only_ && !the_.facts.sandboxed() && !user.is_local;
  }
  void refuse(const pb::Run& run, const std::vector<ShardIndex>& shards, pb::TaskFailure::Kind kind,
              const std::string& why);
  bool is_prepared(const Hash& blob);
  using Places = std::map<SigningKey, std::size_t>;  // how many workers each user has
  void start(Entry& pooled, Time now);
  void share_places(Time now);
  void make_place_for(const Entry& pooled, Places& places, Time now);
  void publish_workers();

  SigningKey grid_;
  const RevocationSet& revoked_;
  bool founder_only_;
  Worker::Surroundings the_;
  std::map<Key, Entry> entries_;
  std::map<GrantId, Permission> permissions_;
  std::map<std::uint64_t, Kept> states_;
  std::map<WorkerId, Entry*> running_;
  std::set<Hash> loading_parameters_;
  std::set<Hash> to_check_;
  bool recheck_all_ = false;
  WorkerId last_worker_{};
  std::string paused_;
};

}  // namespace warmgrid::peer
