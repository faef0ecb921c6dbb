#include "coordinator/core/units.hpp"

#include "protocol/errors.hpp"
#include "protocol/expression.hpp"
#include "protocol/messages.hpp"

namespace warmgrid::coordinator {
namespace {

using State = pb::Progress;

constexpr std::int64_t unfetched_seconds = 30 * 24 * 3600;
constexpr std::int64_t large_results_seconds = 3600;  // after they are fetched

std::string unit_key(JobId id) { return fmt::format("unit/{}", raw(id)); }

// As LoadLeveler gives them.
constexpr int removed_code = 1001;
constexpr int not_run_code = 1002;

}  // namespace

Units::Units(const Records& catalog, JobBook& book, Journal& journal, Origin& origin)
    : book_(book), journal_(journal), origin_(origin) {
  for (const auto& [job, record] : book.all()) {
    if (record.order().has_batch()) add(job);
  }
  for_each_record(catalog, "unit/", [&](const std::string& number, const std::string& value) {
    Unit* unit = find(JobId{std::stoull(number)});
    if (unit == nullptr) return;
    if (!parse(unit->progress, value)) fail("the catalog's record of job {} is malformed", number);
    for (const pb::Bag* bag : {&unit->progress.results(), &unit->progress.checkpoint()}) {
      for (const pb::BlobRef& blob : bag->blobs()) origin_.hold(BlobRef::from(blob).value().hash);
    }
    on_durable(*unit, unit->progress.state());
  });
}

Unit* Units::find(JobId id) {
  const auto found = units_.find(id);
  return found == units_.end() ? nullptr : &found->second;
}

std::vector<Unit*> Units::named(JobId id, bool whole) {
  std::vector<Unit*> found;
  for (auto at = units_.find(id); at != units_.end() && (at->first == id || (whole && at->second.job == id));
       ++at)
    found.push_back(&at->second);
  return found;
}

void Units::add(JobId job) {
  const pb::JobRecord& record = *book_.find(job);
  const pb::Batch& batch = record.order().batch();
  for (std::uint32_t position = 0; position < unit_count(batch); ++position) {
    const JobId id{raw(job) + position};
    Unit& unit =
        units_.emplace_hint(units_.end(), id, Unit{{id, job, &record, &step_of(batch, position)}})->second;
    unit.progress.set_held(unit.step->held());
  }
  open_jobs_[job].open = unit_count(batch);
  namesakes_[{record.owner(), record.order().name()}].insert(job);
  for (const pb::BlobRef& blob : batch.blobs()) origin_.hold(BlobRef::from(blob).value().hash);
  for (const pb::Dependency& dependency : batch.after()) {
    if (const Unit* other = find(JobId{dependency.job()})) followers_[other->job].insert(job);
  }
}

void Units::release(const google::protobuf::RepeatedPtrField<pb::BlobRef>& blobs) {
  for (const pb::BlobRef& blob : blobs) origin_.release(BlobRef::from(blob).value().hash);
}

// Its files stay a while, for the next job from that folder.
void Units::close(JobId job) {
  const pb::JobRecord& record = *book_.find(job);
  open_jobs_.erase(job);
  const Name name{record.owner(), record.order().name()};
  namesakes_[name].erase(job);
  if (namesakes_[name].empty()) namesakes_.erase(name);
  for (const pb::BlobRef& blob : record.order().batch().blobs())
    origin_.release_slowly(BlobRef::from(blob).value().hash);
  for (const pb::Dependency& dependency : record.order().batch().after()) {
    const Unit* other = find(JobId{dependency.job()});
    if (other != nullptr && followers_[other->job].erase(job) > 0 && followers_[other->job].empty())
      followers_.erase(other->job);
  }
}

void Units::on_durable(Unit& unit, State::State state) {
  if (has_ended(unit.durable)) return;
  unit.durable = state;
  Tally& tally = open_jobs_.at(unit.job);
  if (state != State::PENDING && !std::exchange(unit.has_begun, true)) ++tally.begun;
  if (!has_ended(state)) return;
  tally.failed += state != State::COMPLETED ? 1 : 0;
  if (--tally.open == 0) close(unit.job);
}

void Units::replace(Unit& unit, pb::Bag& bag, const pb::Bag& next) {
  for (const pb::BlobRef& blob : next.blobs()) origin_.hold(BlobRef::from(blob).value().hash);
  if (!bag.blobs().empty()) replaced_[unit.id].push_back(bag);
  bag = next;
}

void Units::save(Unit& unit, std::function<void()> then) {
  auto replaced = replaced_.extract(unit.id);
  write(unit.id, [this, bags = replaced ? std::move(replaced.mapped()) : std::vector<pb::Bag>(),
                  then = std::move(then)] {
    for (const pb::Bag& bag : bags) release(bag.blobs());
    if (then) then();
  });
}

void Units::write(JobId id, std::function<void()> then) {
  const pb::Progress& progress = units_.at(id).progress;
  journal_.write({{unit_key(id), progress.SerializeAsString()}},
                 [this, id, state = progress.state(), then = std::move(then)](const std::string& error) {
                   if (find(id) == nullptr) return;
                   if (!error.empty()) return void(unwritten_.emplace_back(id, then));
                   on_durable(*find(id), state);
                   then();
                 });
}

void Units::retry_writes() {
  for (auto& [id, then] : std::exchange(unwritten_, {})) {
    if (find(id) != nullptr) write(id, std::move(then));
  }
}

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

void Units::sweep(std::int64_t unix_time, Duration keep, bool needs_room) {
  const std::int64_t kept_seconds = keep / 1s;
  // What an open job inherits from may be any number of jobs back.
  std::set<JobId> needed;
  for (const auto& [job, tally] : open_jobs_) {
    for (std::vector<Unit*> open = predecessors(units_.at(job), needed); !open.empty();) {
      const Unit& other = *open.back();
      open.pop_back();
      std::ranges::copy(predecessors(other, needed), std::back_inserter(open));
    }
  }
  std::vector<JobId> over;
  std::size_t left = units_.size();
  for (const auto& [job, record] : book_.all()) {
    if (!record.order().has_batch() || needed.contains(job)) continue;
    bool is_over = true;
    for (Unit* unit : named(job, true)) {
      pb::Progress& progress = unit->progress;
      const bool fetched = progress.fetched() != 0 || !progress.results().has_tree();
      is_over &= unix_time > progress.ended() + std::max(kept_seconds, fetched ? 0 : unfetched_seconds) ||
                 (fetched && needs_room && left > limits::batch_units / 2);
      std::uint64_t bytes = 0;
      for (const pb::BlobRef& blob : progress.results().blobs()) bytes += blob.size();
      if (!fetched || bytes <= MiB || unix_time < progress.fetched() + large_results_seconds) continue;
      replace(*unit, *progress.mutable_results(), {});
      save(*unit);
    }
    if (is_over) over.push_back(job);
    if (is_over) left -= unit_count(record.order().batch());
  }
  for (const JobId job : over) {
    for (Unit* unit : named(job, true)) {
      journal_.write({{unit_key(unit->id), std::nullopt}},
                     [this, bag = unit->progress.results()](const std::string& error) {
                       if (error.empty()) release(bag.blobs());
                     });
      units_.erase(JobId(unit->id));
    }
    book_.erase(job);
  }
}

}  // namespace warmgrid::coordinator
