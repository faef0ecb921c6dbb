// The durable state of every unit of the batch jobs, the blobs that they hold, and what they wait for.
#pragma once

#include "coordinator/core/job_book.hpp"
#include "coordinator/core/origin.hpp"
#include "coordinator/core/scheduler.hpp"

namespace warmgrid::coordinator {

struct Unit : Scheduler::Unit {
  pb::Progress progress;
  pb::Progress::State durable = pb::Progress::PENDING;  // an end counts, and is shown, only once it is here
  bool has_begun = false;
  std::uint32_t checkpoints = 0;  // of this attempt

  [[nodiscard]] std::uint32_t position() const { return static_cast<std::uint32_t>(raw(id) - raw(job)); }
  [[nodiscard]] const pb::Batch& batch() const { return record->order().batch(); }
  [[nodiscard]] bool is(pb::Progress::State state) const { return progress.state() == state; }
  [[nodiscard]] SeatKey seat(std::uint32_t node) const { return {id, seat_number(progress.attempt(), node)}; }
};

class Units {
 public:
  Units(const Records& catalog, JobBook& book, Journal& journal, Origin& origin, Duration keep);

  std::map<JobId, Unit>& all() { return units_; }
  Unit* find(JobId id);
  // A job's units, or one of them.
  std::vector<Unit*> named(JobId id, bool whole);
  void add(JobId job);

  // Writes its progress, and tries again until that succeeds. `then` follows.
  void save(Unit& unit, std::function<void()> then = {});
  // Holds the new bag's blobs, and lets go of the old one's once `save` is through.
  void replace(Unit& unit, pb::Bag& bag, const pb::Bag& next);

  struct Readiness {
    enum { ready, waiting, never } verdict = ready;
    std::string why;
  };
  Readiness readiness(const Unit& unit);
  // The units whose readiness may have changed with this one.
  std::vector<Unit*> dependents(const Unit& unit);
  // The results of the units that it waited for, and of those that they did, which its own snapshot lacks.
  std::vector<const pb::Bag*> inheritance(const Unit& unit);

  void retry_writes();
  // Forgets the jobs, and large results, whose time is over.
  void sweep(std::int64_t unix_time, bool needs_room);

 private:
  struct Tally {
    std::uint32_t open = 0;
    std::uint32_t failed = 0;
    std::uint32_t begun = 0;
  };
  using Name = std::pair<std::string, std::string>;  // a job's owner, and its own

  void write(JobId id, std::function<void()> then);
  void on_durable(Unit& unit, pb::Progress::State state);
  void close(JobId job);
  void drop_large_results(JobId job, std::int64_t unix_time);
  Readiness readiness(const Unit& unit, const pb::Dependency& dependency);
  Readiness condition_of(const Unit& unit);
  std::vector<Unit*> predecessors(const Unit& unit, std::set<JobId>& jobs_seen);
  void release(const google::protobuf::RepeatedPtrField<pb::BlobRef>& blobs);

  JobBook& book_;
  Journal& journal_;
  Origin& origin_;
  Duration keep_;  // a job, from its end
  std::map<JobId, Unit> units_;
  std::map<JobId, Tally> open_jobs_;
  std::map<JobId, std::set<JobId>> followers_;  // by job: the open jobs that depend on it
  std::map<Name, std::set<JobId>> namesakes_;   // open ones
  std::map<JobId, std::vector<pb::Bag>> replaced_;
  std::vector<std::pair<JobId, std::function<void()>>> unwritten_;
};

}  // namespace warmgrid::coordinator
