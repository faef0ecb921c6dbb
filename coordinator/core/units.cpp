#include "coordinator/core/units.hpp"

#include "protocol/errors.hpp"
#include "protocol/messages.hpp"

namespace warmgrid::coordinator {
namespace {

using State = pb::Progress;

constexpr std::int64_t unfetched_seconds = 30 * 24 * 3600;
constexpr std::int64_t large_results_seconds = 3600;  // after they are fetched

std::string unit_key(JobId id) { return fmt::format("unit/{}", raw(id)); }

}  // namespace

Units::Units(const Records& catalog, JobBook& book, Journal& journal, Origin& origin, Duration keep)
    : book_(book), journal_(journal), origin_(origin), keep_(keep) {
  for (const auto& [job, record] : book.all()) {
    if (record.order().has_batch()) add(job);
  }
  for_each_record(catalog, "unit/", [&](const std::string& number, const std::string& value) {
    Unit* unit = find(JobId{catalog_number(number)});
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
    origin_.release_after(BlobRef::from(blob).value().hash, std::min(keep_, Origin::resume_period));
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

void Units::drop_large_results(JobId job, std::int64_t unix_time) {
  for (Unit* unit : named(job, true)) {
    pb::Progress& progress = unit->progress;
    std::uint64_t bytes = 0;
    for (const pb::BlobRef& blob : progress.results().blobs()) bytes += blob.size();
    if (progress.fetched() == 0 || bytes <= MiB || unix_time < progress.fetched() + large_results_seconds)
      continue;
    replace(*unit, *progress.mutable_results(), {});
    save(*unit);
  }
}

void Units::sweep(std::int64_t unix_time, bool needs_room) {
  const std::int64_t kept_seconds = keep_ / 1s;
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
      const pb::Progress& progress = unit->progress;
      const bool fetched = progress.fetched() != 0 || !progress.results().has_tree();
      is_over &= unix_time > progress.ended() + std::max(kept_seconds, fetched ? 0 : unfetched_seconds) ||
                 (fetched && needs_room && left > limits::batch_units / 2);
    }
    // Not of a job that goes: the write would find no unit, and so release nothing.
    if (!is_over) drop_large_results(job, unix_time);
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
