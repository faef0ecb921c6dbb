// What a unit waits for, and what it takes over from those before it.
#include "coordinator/core/units.hpp"
#include "protocol/errors.hpp"
#include "protocol/expression.hpp"

namespace warmgrid::coordinator {
namespace {

using State = pb::Progress;

// As LoadLeveler gives them.
constexpr int removed_code = 1001;
constexpr int not_run_code = 1002;

}  // namespace

Units::Readiness Units::readiness(const Unit& unit, const pb::Dependency& dependency) {
  using Kind = pb::Dependency;
  const JobId id{dependency.job()};
  Tally tally;
  if (dependency.kind() != Kind::MATCHING && dependency.whole() && open_jobs_.contains(id)) {
    tally = open_jobs_.at(id);
    tally.begun = tally.begun == unit_count(find(id)->batch()) ? tally.open : 0;
  } else {
    for (const Unit* other : named(id, dependency.whole())) {
      const auto index = [](const Unit& each) {
        return each.batch().array().empty() ? 0 : each.batch().array(static_cast<int>(each.position()));
      };
      if (dependency.kind() == Kind::MATCHING && index(*other) != index(unit)) continue;
      const bool open = !has_ended(other->durable);
      tally = {tally.open + open, tally.failed + (!open && other->durable != State::COMPLETED),
               tally.begun + (open && other->has_begun)};
    }
  }
  const Kind::Kind kind = dependency.kind();
  if ((kind == Kind::OK || kind == Kind::MATCHING) && tally.failed > 0)
    return {Readiness::never, fmt::format("job {} did not succeed", raw(id))};
  if (tally.open > (kind == Kind::STARTED ? tally.begun : 0))
    return {Readiness::waiting, fmt::format("it waits for job {}", raw(id))};
  if (kind == Kind::NOT_OK && tally.failed == 0)
    return {Readiness::never, fmt::format("job {} did not fail", raw(id))};
  return {};
}

Units::Readiness Units::condition_of(const Unit& unit) {
  std::string awaited;
  const bool is_met = holds(unit.step->condition(), [&](const std::string& name) -> std::vector<std::string> {
    int code = lower_case(name) == "cc_removed" ? removed_code : not_run_code;
    for (const Unit* other : named(unit.job, true)) {
      if (other->id >= unit.id || other->step->name() != name) continue;
      if (!has_ended(other->durable)) awaited = name;
      if (!other->is(State::NOT_RUN))
        code = other->is(State::COMPLETED) || other->is(State::FAILED)
                   ? static_cast<int>(other->progress.status())
                   : removed_code;
    }
    return {std::to_string(code)};
  });
  if (!awaited.empty()) return {Readiness::waiting, "it waits for step " + awaited};
  return is_met ? Readiness{} : Readiness{Readiness::never, unit.step->condition() + " does not hold"};
}

Units::Readiness Units::readiness(const Unit& unit) {
  const pb::Batch& batch = unit.batch();
  if (batch.singleton()) {
    const JobId first = *namesakes_.at({unit.record->owner(), unit.record->order().name()}).begin();
    if (first != unit.job)
      return {Readiness::waiting, fmt::format("it waits for job {}, of the same name", raw(first))};
  }
  std::optional<Readiness> found;
  for (const pb::Dependency& dependency : batch.after()) {
    const Readiness next = readiness(unit, dependency);
    if (!found || (batch.after_any_one() ? next.verdict < found->verdict : next.verdict > found->verdict))
      found = next;
  }
  return found && found->verdict != Readiness::ready ? *found : condition_of(unit);
}

std::vector<Unit*> Units::dependents(const Unit& unit) {
  std::set<JobId> jobs = followers_.contains(unit.job) ? followers_.at(unit.job) : std::set<JobId>();
  if (unit.batch().steps_size() > 1) jobs.insert(unit.job);
  const auto next = namesakes_.find({unit.record->owner(), unit.record->order().name()});
  if (next != namesakes_.end() && !open_jobs_.contains(unit.job) &&
      book_.find(*next->second.begin())->order().batch().singleton())
    jobs.insert(*next->second.begin());
  std::vector<Unit*> found;
  for (const JobId job : jobs) std::ranges::copy(named(job, true), std::back_inserter(found));
  return found;
}

std::vector<Unit*> Units::predecessors(const Unit& unit, std::set<JobId>& jobs_seen) {
  std::vector<Unit*> found;
  if (!jobs_seen.insert(unit.job).second) return found;
  if (!unit.step->condition().empty()) found = named(unit.job, true);
  for (const pb::Dependency& dependency : unit.batch().after())
    std::ranges::copy(named(JobId{dependency.job()}, dependency.whole()), std::back_inserter(found));
  if (!unit.batch().singleton()) return found;
  // The nearest of its name, and that one's in turn.
  for (auto job = std::make_reverse_iterator(book_.all().find(unit.job)); job != book_.all().rend(); ++job) {
    if (job->second.owner() != unit.record->owner() ||
        job->second.order().name() != unit.record->order().name())
      continue;
    std::ranges::copy(named(job->first, true), std::back_inserter(found));
    if (job->second.order().batch().singleton()) break;
  }
  return found;
}

std::vector<const pb::Bag*> Units::inheritance(const Unit& unit) {
  std::set<JobId> jobs_seen;
  std::map<std::pair<std::int64_t, JobId>, const pb::Bag*> bags;
  for (std::vector<Unit*> open = predecessors(unit, jobs_seen); !open.empty();) {
    const Unit& other = *open.back();
    open.pop_back();
    const bool in_snapshot = other.progress.fetched() != 0 && other.progress.fetched_after() < raw(unit.job);
    if (!has_ended(other.durable) || in_snapshot || other.record->owner() != unit.record->owner()) continue;
    if (other.progress.results().has_tree())
      bags[{other.progress.ended(), other.id}] = &other.progress.results();
    std::ranges::copy(predecessors(other, jobs_seen), std::back_inserter(open));
  }
  std::vector<const pb::Bag*> in_order(bags.size());
  std::ranges::transform(bags, in_order.begin(), [](const auto& entry) { return entry.second; });
  return in_order;
}

}  // namespace warmgrid::coordinator
