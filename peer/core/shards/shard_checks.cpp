#include "peer/core/shards/shard_checks.hpp"

#include <algorithm>

namespace warmgrid::peer {
namespace {

constexpr Duration check_overhead = 100us;  // opening the file, and the way to the disk's thread and back
constexpr int task_to_check = 20;           // a task this many times as long as a check waits for it
// The sweep takes 0.4% of a core, and 0.4% of the tasks' time, but never over 2% of a core.
constexpr int sweep_rest = 250;
constexpr int least_sweep_rest = 50;
constexpr std::size_t most_checks_under_way = 2;
constexpr Duration doubt_memory = 10min;
constexpr std::size_t most_doubts = 1024;
constexpr std::size_t most_doubted_tasks = 64;

}  // namespace

Duration ShardChecks::cost_of(std::uint64_t bytes) const {
  return check_overhead + std::chrono::duration_cast<Duration>(
                              std::chrono::duration<double>(static_cast<double>(bytes) / bytes_per_second_));
}

ShardChecks::Shard& ShardChecks::shard_of(const BlobRef& blob) {
  Shard& shard = shards_[blob.hash];
  shard.size = blob.size;
  return shard;
}

void ShardChecks::result(const RoundName& round, VersionId version, Span span, ResultBytes data,
                         std::uint32_t micros, Duration held) {
  sources_.clear();
  Duration cost{};
  for (ShardIndex index = span.first; index < span.end(); ++index) {
    const Slice::Shard* source = slice_.shard({version, index});
    if (source == nullptr)
      return reports_.failure(round.id, span, pb::TaskFailure::REFUSED, "it no longer holds the shard");
    cost += cost_of(sources_.emplace_back(source->blob).size);
  }
  if (micros * 1us < task_to_check * cost) {
    values_.result(round, span, data, micros, held);
    sweep_at_ = std::max(earliest_sweep_, sweep_at_ - micros * 1us);
    for (const BlobRef& source : sources_) note_use(source, round);
    return;
  }
  struct Waiting {
    std::string data;
    std::size_t unchecked;
    bool is_sound = true;
  };
  const auto waiting = std::make_shared<Waiting>(Waiting{data.take(), span.count});
  for (const BlobRef& source : sources_) {
    after_check(source, [=, this, connection = connection_](bool is_sound) {
      waiting->is_sound &= is_sound;
      if (--waiting->unchecked > 0 || connection != connection_) return;
      if (!waiting->is_sound)
        return reports_.failure(round.id, span, pb::TaskFailure::REFUSED, "its copy of the shard is damaged");
      values_.result(round, span, {waiting->data, &waiting->data}, micros, held);
      reports_.hurry();
    });
  }
}

void ShardChecks::note_use(const BlobRef& blob, const RoundName& round) {
  Uses& uses = shard_of(blob).next;
  if (uses.empty()) sweep_.push_back(blob.hash);
  const auto known = std::find_if(uses.sent.rbegin(), uses.sent.rend(),
                                  [&](const Rounds& each) { return each.driver == round.driver; });
  if (known == uses.sent.rend()) return uses.sent.push_back({round.driver, round.ordinal, round.ordinal});
  known->first = std::min(known->first, round.ordinal);
  known->last = std::max(known->last, round.ordinal);
}

void ShardChecks::hurry(const Hash& blob, Shard& shard) {
  if (!std::exchange(shard.urgent, true)) urgent_.push_back(blob);
}

void ShardChecks::after_check(const BlobRef& blob, std::function<void(bool)> then) {
  Shard& shard = shard_of(blob);
  shard.next.waiting.push_back(std::move(then));
  hurry(blob.hash, shard);
}

void ShardChecks::check_for(std::uint64_t driver) {
  const auto left = std::make_shared<std::size_t>(1);
  const auto on_checked = [this, left, driver](bool) {
    if (--*left == 0) reports_.checked(driver);
  };
  const auto is_theirs = [&](const Uses& uses) {
    return std::ranges::count(uses.sent, driver, &Rounds::driver) > 0;
  };
  for (auto& [blob, shard] : shards_) {
    if (!is_theirs(shard.next) && std::ranges::none_of(shard.under_way, is_theirs)) continue;
    ++*left;
    after_check({blob, shard.size}, on_checked);
  }
  on_checked(true);
}

void ShardChecks::check_all() {
  for (auto& [blob, shard] : shards_) hurry(blob, shard);
}

void ShardChecks::check_before_drop(const Hash& blob) {
  if (const auto shard = shards_.find(blob); shard != shards_.end()) start(blob, shard->second);
}

void ShardChecks::start(const Hash& blob, Shard& shard) {
  shard.urgent = false;
  if (shard.next.empty()) return;
  shard.under_way.push_back(std::exchange(shard.next, {}));
  ++under_way_;
  out_.add(action::Check{blob});
}

void ShardChecks::on(const event::BlobChecked& checked, Time) {
  --under_way_;
  const auto found = shards_.find(checked.blob);
  Shard& shard = found->second;
  if (shard.size >= MiB && checked.cpu > 0us)
    bytes_per_second_ +=
        (static_cast<double>(shard.size) / std::chrono::duration<double>(checked.cpu).count() -
         bytes_per_second_) /
        8;
  const Uses cleared = std::move(shard.under_way.front());
  shard.under_way.erase(shard.under_way.begin());
  if (shard.under_way.empty() && shard.next.empty()) shards_.erase(found);
  for (const auto& then : cleared.waiting) then(true);
}

void ShardChecks::tell_doubt(const Hash& blob, const Rounds& rounds, Time now) {
  if (doubts_.size() >= most_doubts) doubts_.pop_front();
  pb::Doubt& doubt = doubts_.emplace_back(now, pb::Doubt()).second;
  doubt.set_id(++last_doubt_);
  doubt.set_driver(rounds.driver);
  doubt.set_first(rounds.first);
  doubt.set_last(rounds.last);
  for (const ShardKey key : slice_.uses(blob)) {
    if (slice_.uses(blob).size() > most_doubted_tasks) break;
    pb::Doubt::Task& task = *doubt.add_tasks();
    task.set_version(raw(key.version));
    task.set_shard(key.index);
  }
  reports_.doubt(doubt);
}

// The checks under way are still answered, so their places stay.
void ShardChecks::on_damaged(const event::BlobDamaged& damaged, Time now) {
  const auto found = shards_.find(damaged.blob);
  if (found == shards_.end()) return;
  std::vector<Uses> lost{std::exchange(found->second.next, {})};
  for (Uses& uses : found->second.under_way) lost.push_back(std::exchange(uses, {}));
  if (found->second.under_way.empty()) shards_.erase(found);
  for (const Uses& uses : lost) {
    for (const Rounds& rounds : uses.sent) {
      if (damaged.was_misread) tell_doubt(damaged.blob, rounds, now);
    }
  }
  for (const Uses& uses : lost) {
    for (const auto& then : uses.waiting) then(false);
  }
}

void ShardChecks::on_welcome(Time now) {
  std::erase_if(doubts_, [&](const auto& entry) { return now >= entry.first + doubt_memory; });
  for (const auto& [time, doubt] : doubts_) reports_.doubt(doubt);
}

void ShardChecks::flush(Time now) {
  while (under_way_ < most_checks_under_way && !urgent_.empty()) {
    if (const auto shard = shards_.find(urgent_.front()); shard != shards_.end())
      start(shard->first, shard->second);
    urgent_.pop_front();
  }
  while (under_way_ == 0 && !sweep_.empty()) {
    const auto shard = shards_.find(sweep_.front());
    if (shard != shards_.end() && !shard->second.next.empty()) {
      if (!out_.is_due(sweep_at_, now)) return;
      sweep_at_ = now + sweep_rest * cost_of(shard->second.size);
      earliest_sweep_ = now + least_sweep_rest * cost_of(shard->second.size);
      start(shard->first, shard->second);
    }
    sweep_.pop_front();
  }
}

}  // namespace warmgrid::peer
