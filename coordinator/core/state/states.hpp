// The mutable states: who has each open, which of its updates are durable, and when its log is trimmed.
//
// One driver has a state open at a time, and numbers its updates, so one that comes again is recognised. A
// peer can bring a shard to any version from the snapshot on, and the snapshot never passes what that driver
// may still ask for.
#pragma once

#include "coordinator/core/data/rights_and_quotas.hpp"
#include "coordinator/core/membership/driver_sessions.hpp"
#include "coordinator/core/state/state_replicator.hpp"
#include "protocol/trust/grant.hpp"
#include "warmgrid/fold_tree.hpp"

namespace warmgrid::coordinator {

class States {
 public:
  struct Parts {
    Journal& journal;
    OriginBlobs& origin;
    const BlobRights& rights;
    Membership& members;
    Replicas& replicas;
    TaskAssignment& serving;
    Sessions& sessions;
    Outbox& out;
  };
  States(const SigningKey& grid, const Records& catalog, Datasets& datasets, Parts parts, Time now);

  // These two return false if they must be called again later, with the same `since`, and throw what is
  // wrong.
  using Opened = std::function<void(const pb::Reply::State&, const std::string& error)>;
  bool open(const Session& session, RequestNumber call, const pb::Call::OpenState& open, const Version& data,
            std::optional<std::uint64_t>& since, const Opened& then);

  bool checkpoint(const Session& session, const pb::Call::Checkpoint& checkpoint,
                  std::optional<std::uint64_t>& since);
  void remove(const Identity& user, const pb::Call::OpenState& open, const Journal::Then& then);
  void release(const Session& session, RequestNumber call, Time keep_until);
  // For a version that is about to go. Returns false while its states are moving to a later one.
  bool hand_over_all(const Version& retired);
  // So many first shards have a state that would be lost if they changed.
  [[nodiscard]] std::size_t updated_shards(const Version& data) const;
  void on_version_removed(VersionId version);

  // Takes an update into the log, unless it is there. Throws if the round cannot run.
  StateId admit(const Session& session, const pb::Submit& submit, const pb::GrantProof& grant);
  void on_floor(const Session& session, const pb::Floor& floor);
  [[nodiscard]] bool is_durable(const pb::Run& run) const;
  void on_result(const pb::Run& run, ShardIndex shard);
  // For a task that every holder has failed. True if an update was at fault and is being left out, so that it
  // should run again.
  bool skip_failed(const pb::Run& run, pb::TaskFailure& failure);
  // Peers hear of a skip once it is durable. A task sent before that could show the update as applied.
  [[nodiscard]] bool is_skipping(const pb::Run& run) const;
  // Whether a result for those shards would have an update that is about to be skipped.
  [[nodiscard]] bool is_outdated(const pb::Run& run, Span span) const;
  void on_vote(PeerId peer, const pb::StateVote& vote, Time now);

  struct News {
    bool written = false;
    bool skipped = false;
    std::vector<StateId> lost;  // to their drivers
  };
  News take_news() { return std::exchange(news_, {}); }
  // Rises whenever a call that waits may have its answer.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  [[nodiscard]] bool works_for(PeerId peer, const SigningKey& user) const;
  void describe(VersionId version, pb::DatasetStatus& status) const;
  void flush(Time now);

 private:
  struct State {
    const Version& data;
    Grant owner;
    std::vector<Hash> app_blobs;  // the bundle and its environment, which are held
    std::shared_ptr<StateLog> log;
    StateReplicator replicator;
    std::vector<std::uint64_t> reached;  // by shard: a result has shown that the updates up to this succeed
    std::uint64_t floor = 0;
    // The latest skip that no driver is known to have heard of: its version, and what to tell the next one.
    std::pair<std::uint64_t, std::string> unheard_skip;
    std::uint64_t stable = 0;
    std::optional<Session::Key> driver;
    Time kept_until;           // for a driver that has vanished
    std::uint64_t wanted = 0;  // a snapshot of this version or later
    std::unique_ptr<SnapshotVote> poll;
    bool trimming = false;
    std::uint64_t polls_ended = 0;
    std::string problem;  // of the last
    Time poll_after;
    Time trimmed;
    Time write_after;
    // Its snapshots' blobs, in the form in which a peer is given a copy of each, to mend the origin's from.
    std::unique_ptr<Version> copies;
  };

  State& add(StateId id, const pb::StateRecord& record, const Version& data, Time now);
  std::optional<StateId> named(const Identity& user, const pb::Call::OpenState& open) const;
  std::optional<StateId> held_by(const Session& session, RequestNumber call) const;
  void erase(StateId id, Journal::Then then);
  void hold_app(State& state, const pb::StateRecord& record);
  void place_copies(StateId id, State& state);
  bool has_copies(const State& state);
  bool has_snapshot_of(State& state, std::uint64_t version, std::optional<std::uint64_t>& since);
  bool skip(State& state, std::uint64_t version, ShardIndex shard, const std::string& message,
            bool is_awaited);
  void report(const State& state, const std::string& text);
  void poll(StateId id, State& state, Time now);
  void end_poll(State& state, const std::string& problem);
  void write(StateId id, State& state, Time now);

  // In state_handover.cpp.
  static bool may_go_on_with(const State& state, const Version& data);
  // The one of that version, or else the latest that may go on with it.
  [[nodiscard]] std::optional<StateId> inherited(const SigningKey& user, const std::string& name,
                                                 const Version& data) const;
  void hand_over(StateId id, State& state, const Version& data);
  void move_to(StateId id, const Version& data, ShardIndex same_shards);

  SigningKey grid_;
  Datasets& datasets_;
  Parts the_;
  StateId last_id_{};
  std::map<StateId, State> states_;
  std::set<StateId> busy_;  // open, or with updates in their logs
  std::uint64_t attempts_ = 0;
  std::uint64_t epoch_ = 0;
  News news_;
};

}  // namespace warmgrid::coordinator
