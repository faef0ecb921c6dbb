// One (user, app, dataset) on this peer: its tasks, and the process that runs them, through crashes.
#pragma once

#include <memory>

#include "peer/core/shards/shard_checks.hpp"
#include "peer/core/workers/broadcasts.hpp"
#include "peer/core/workers/worker_session.hpp"
#include "protocol/trust/grant.hpp"
#include "protocol/trust/trust.hpp"

namespace warmgrid::peer {

// The tasks of one pb::Run.
struct TaskBatch {
  enum class State : std::uint8_t { waiting, sent, cancelled, over };
  struct Task {
    ShardIndex shard;
    State state = State::waiting;
    bool alone = false;  // it was running, with others, when the process died
  };

  RoundName round;
  GrantId grant_id{};
  std::shared_ptr<const Grant> grant;
  VersionId version{};
  std::string operation;
  std::string parameters;
  std::optional<Hash> parameter_hash;  // of large parameters, which are then in `parameter_blob`
  SharedBlob parameter_blob;
  std::vector<BlobRef> broadcasts;
  struct Fold {
    std::string name;
    wire::Fold terms;
    std::vector<Span> blocks;
  };
  std::optional<Fold> fold;
  std::vector<SharedBlob> operands;  // of a join, which has one task and a `then`
  bool urgent = false;
  Time arrived;
  std::vector<Task> tasks;
  std::size_t open = 0;  // tasks that are not over

  // With neither a result nor a failure, the step was lost or cancelled.
  struct Outcome {
    std::optional<std::string_view> result;
    std::optional<pb::TaskFailure> failure;
    bool ran = false;  // the failure is that of the app's own code
    bool cancelled = false;
    bool alone = false;
    std::uint32_t micros = 0;
    Time now;
  };
  // A batch that is a step on a state has one task, and its end goes here and is not reported.
  std::optional<wire::Step> step;
  std::function<void(const Outcome&)> then;
  std::function<void(bool is_error, std::string_view text)> on_printed;  // goes with `then`
};

class Worker {
 public:
  struct Surroundings {
    const Slice& slice;
    ShardCache& cache;
    ReportQueue& reports;
    ValueExchange& values;
    ShardChecks& checks;
    Output& out;
    const pb::PeerFacts& facts;
  };

  Worker(const Grant& grant, Surroundings around)
      : user_(grant.user), app_(grant.app), dataset_(grant.dataset), the_(around) {}

  [[nodiscard]] const BlobRef& app() const { return app_; }
  [[nodiscard]] const std::string& dataset() const { return dataset_; }
  [[nodiscard]] Process* process() { return process_ ? &*process_ : nullptr; }
  [[nodiscard]] std::uint32_t pid() const { return pid_; }
  [[nodiscard]] std::size_t open_tasks() const { return open_tasks_; }
  [[nodiscard]] bool is_stopping() const { return stopping_; }
  // Whether starting it with no task waiting is worth while.
  [[nodiscard]] bool seems_sound() const { return fruitless_exits_ < most_fruitless_exits; }

  void start(WorkerId id, bool is_founders, Time now);
  // Its unfinished tasks are run again by the next process, at no cost to them.
  void stop();
  // It gets no more tasks, and stops when it has answered those that it has.
  void drain() { draining_ = true; }
  [[nodiscard]] bool is_draining() const { return draining_; }
  void on_started(Time now);
  // Returns the blobs that it has finished preparing.
  std::vector<Hash> on_output(const event::WorkerOutput& output, Time now);
  void on_shown(const std::vector<Hash>& blobs);
  void on_exited(const event::WorkerExited& exited, Time now);

  void offer(ShardKey key);
  void retract(ShardKey key);
  [[nodiscard]] bool is_preparing(ShardKey key) const {
    return process_ && may_see(key) && !process_->has_prepared(key);
  }

  void accept(TaskBatch batch);
  void on_parameters(const event::ParametersLoaded& loaded);
  void forget_broadcasts() { broadcasts_.clear(process()); }
  // No shards: the driver has given the round up, so a task that runs on is soon stopped by force.
  void cancel(RoundId round, const std::set<ShardIndex>& shards, Time now);
  void cancel_joins(RoundId round, Time now);
  void cancel_all(Time now);
  // Gives every task back, for another peer to run, and stops the process.
  void hand_back(std::string_view why);
  void probe(GrantId grant, Time now);

  void flush(Time now);

 private:
  static constexpr int most_fruitless_exits = 3;
  using Jobs = std::map<std::uint64_t, TaskBatch>;  // by the number of the first task

  [[nodiscard]] bool may_see(ShardKey key) const {
    return the_.slice.version(key.version)->is_open_to(user_);
  }
  std::pair<Jobs::iterator, TaskBatch::Task*> find_task(std::uint64_t number);
  void end(TaskBatch& batch, TaskBatch::Task& task, TaskBatch::Outcome outcome = {});
  void fail(TaskBatch& batch, TaskBatch::Task& task, pb::TaskFailure::Kind kind, std::string_view message,
            std::string_view tail = {}, bool ran = false);
  void erase_if_over(Jobs::iterator batch);
  void on_result(const wire::Result& result, ResultBytes bytes, Time now);
  void on_folded(const wire::Folded& folded, ResultBytes bytes, Time now);
  void trim_broadcasts();
  void defer_tasks();
  [[nodiscard]] bool must_be_held() const;
  void on_printed(const wire::Printed& printed, std::string_view text);
  void cancel_tasks(Jobs::iterator batch, const std::set<ShardIndex>& shards, Time kill_at);
  bool send(std::uint64_t first, TaskBatch& batch);
  void blame_crash(const event::WorkerExited& exited, const std::string& message, Time now);
  void answer_probes();
  void refuse_all(std::string_view why);

  Identity user_;
  BlobRef app_;
  std::string dataset_;
  Surroundings the_;
  std::optional<Process> process_;
  Broadcasts broadcasts_{the_.values};
  std::uint32_t pid_ = 0;
  bool stopping_ = false;
  bool draining_ = false;
  std::string offence_;  // why we killed it, when that was its own fault
  int fruitless_exits_ = 0;
  Time started_by_ = never;
  Time ready_by_ = never;

  std::uint64_t last_task_ = 0;
  Jobs batches_;
  std::multimap<RoundId, std::uint64_t> jobs_by_round_;
  std::set<std::uint64_t> unsent_;                   // jobs with waiting tasks
  std::map<std::uint64_t, std::uint64_t> deferred_;  // as the process has been told: first tasks, by the ends
  bool held_ = false;  // the shell does not read the channel, so the process cannot be blamed for silence
  bool may_send_ = false;
  std::size_t open_tasks_ = 0;
  std::set<std::pair<Time, std::uint64_t>> kill_times_;  // of jobs with cancelled tasks that still run
  std::set<ShardKey> risky_;                             // being prepared when a process died
  std::set<GrantId> probes_;
  Time pong_by_ = never;
};

}  // namespace warmgrid::peer
