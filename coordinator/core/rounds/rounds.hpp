// The life of rounds: queued for each driver, started in turn, and answered task by task.
#pragma once

#include <unordered_map>

#include "coordinator/core/rounds/dispatcher.hpp"
#include "coordinator/core/rounds/doubt_notices.hpp"
#include "coordinator/core/state/states.hpp"
#include "protocol/messages/latency.hpp"

namespace warmgrid::coordinator {

class Rounds {
 public:
  struct Parts {
    const Settings& settings;
    Membership& members;
    Datasets& datasets;
    OriginBlobs& origin;
    Replicas& replicas;
    TaskAssignment& serving;
    TaskWatchdog& watchdog;
    FailureTracker& failures;
    ResultVerifier& verifier;
    Auditor& auditor;
    DoubtNotices& doubts;
    const BlobRights& rights;
    Grants& grants;
    Dispatcher& dispatcher;
    States& states;
    Sessions& sessions;
    Outbox& out;
  };
  explicit Rounds(Parts parts) : the_(parts) {}

  // Throws if the request is wrong. A resent one runs again only what the driver still lacks.
  void submit(Session& session, const pb::Submit& submit, Time now);
  void cancel(RoundId id, Time now);
  // Fails its rounds, and those that it submits later.
  void cancel_all(Session& session, const std::string& by, Time now);
  // Fails the rounds on versions that are no longer shared with their users.
  void cancel_unshared(Time now);
  void cancel_audits(Session& session, Time now);
  // Starts those of the session that wait. Returns how long they may take.
  Duration hurry_audits(Session& session, Time now);
  // It has reconnected, or acknowledged results.
  void on_session_ready(Session& session);

  // `results` is well formed. Whatever the peer was not asked for is ignored.
  void on_results(Peer& peer, const pb::Results& results, Time now);
  // These four are in result_pacing.cpp.
  void free_unused(const Peer& peer, const pb::Results& results);
  void on_taken(Session& session, const pb::Position& taken);
  void on_unattended(Session& session, RequestNumber number);
  void on_awaited(PeerId peer, const pb::Position& awaited);
  void on_value(const Peer& peer, const pb::ValueReport& report, Time now);
  void on_doubt(const Peer& peer, pb::Doubt doubt);
  void on_peer_suspect(PeerId peer);
  void on_peer_lost(PeerId peer);

  void every_second(Time now);
  void flush(Time now);

  void count(pb::Status& status) const;
  void check_invariants() const;

 private:
  Round* find(RoundId id);
  Round make_round(Session& session, const pb::Submit& submit);
  bool reopen(Round& round, const pb::Submit& submit);
  [[nodiscard]] std::optional<BlobRef> made_shard(const Round& round,
                                                  const ResultVerifier::Result& result) const;
  bool take(Round& round, Span span, const ResultVerifier::Result& result, Time now);
  void end_task(Round& round, ShardIndex shard, Time now);
  bool take_output(Round& round, PeerId peer, const pb::TaskOutput& output);
  void gather(Round& round, std::size_t bytes);
  void deliver(Round& round);
  void settle(Round& round, const Dispatcher::Outcome& outcome, Time now);
  void finish_if_done(Round& round, Time now);
  void erase(Round& round);
  void erase_request(Round& round);
  void start_queued(Time now);
  void follow_states(Time now);
  void explain(Round& round, const Dispatcher::Outcome& outcome);

  // In task_failures.cpp.
  void tell_of_failures(Session& session, const Trouble& trouble);
  void fail_task(Round& round, pb::TaskFailure failure, Time now);
  void take_failure(Round& round, PeerId peer, const pb::TaskFailure& failure, Time now);
  bool may_show_state(const Round& round, ShardIndex shard);
  void on_out_of_tries(Round& round, ShardIndex shard, Time now);

  // In result_acceptance.cpp.
  void on_result(Round& round, ShardIndex shard, const ResultVerifier::Result& result, Time now);
  bool is_confirmed(Round& round, ShardIndex shard, const ResultVerifier::Result& result, Time now);
  void conclude(Round& round, ShardIndex shard, const Auditor::Verdict& verdict, Time now,
                bool is_waived = false);
  // Returns false unless the task has a result that waits only for an audit.
  bool waive(Round& round, ShardIndex shard, Time now);
  void find_checker(Round& round, ShardIndex shard, Time now);
  void replace_checker(Round& round, ShardIndex shard, Time now);
  static void rely_on(const Round& round, PeerId peer);
  void warn_of(const Round& round, PeerId peer);
  void convict(Round& round, PeerId liar, ShardIndex shard);
  void tell(PeerId peer, const pb::Doubt& doubt);
  void try_suspect(Round& round, ShardIndex shard, const ResultVerifier::Result& result, Time now);
  void doubt_results_of(PeerId peer, const std::string& cause, const Session* only);
  Round* add_audit(const Round& round, ShardIndex shard, const ResultVerifier::Result& result, PeerId second,
                   Time now);
  void start_audits(Time now);
  void share_frames_with_audits(Time now);
  std::vector<RoundId> take_waiting_audits();
  void erase_audit(Round& audit);

  // In result_pacing.cpp.
  void pace_soon(const Round& round);
  void pace(Round& round, Time now);
  void tell_reached(PeerId peer, RoundId round, ShardIndex shard);

  // In folded_results.cpp.
  void exempt_from_folding(Round& round);
  static bool covers_only_its_own(Round& round, Span span, PeerId peer);
  void on_folded(Round& round, Span span, const ResultVerifier::Result& result, Time now);
  void advance_fold_audit(Round& audit, Time now);
  void conclude_fold_audit(Round& audit, const ResultVerifier::Result& result, Time now);

  // In value_trees.cpp, with on_value().
  void choose_trees(Round& round, Time now);
  static void time_for_choice(Round& round, Time now);
  void advance_trees(Round& round, Time now);
  void end_trees(Round& round, Time now);
  void end_trees_with(PeerId peer);
  static bool is_parameter_of(const Round& round, const BlobRef& blob);
  bool take_held(Round& round, const Peer& peer, const pb::ValueReport& report, Time now);
  static bool is_joined(const Round& round, PeerId peer, Span span);
  void on_joined(Round& round, Span span, const ResultVerifier::Result* result, Time now);

  Parts the_;
  RoundId last_id_{};
  std::unordered_map<RoundId, Round> rounds_;
  std::set<Session::Key> queueing_;  // sessions that may have a round to start
  std::set<Session::Key> logging_;   // and those whose next waits for an update to be durable
  std::set<RoundId> due_;            // to advance in this flush
  std::set<RoundId> stuck_;          // to advance when the plan changes, and every second
  std::set<RoundId> gathering_;      // with results that the driver has not had
  std::set<RoundId> pacing_;         // whose peers may be waiting for the driver no longer
  std::set<RoundId> with_trees_;
  std::set<RoundId> trees_due_;  // of those, to advance in this flush
  Time deliver_at_ = never;
  std::vector<RoundId> waiting_audits_;
  std::map<PeerId, std::size_t> waiting_samples_;
  bool has_enough_samples_ = false;
  Time audit_at_ = never;
  std::uint64_t seen_epoch_ = 0;
  bool explain_ = false;
  bool was_settling_ = true;
  std::uint64_t tasks_done_ = 0;
  std::array<std::uint64_t, latency::buckets> by_latency_{};
  Duration time_in_rounds_{};
};

}  // namespace warmgrid::coordinator
