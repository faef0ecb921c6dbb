#include "peer/core/effects/waiting_results.hpp"

#include <algorithm>
#include <ranges>

#include "protocol/messages/limits.hpp"

namespace warmgrid::peer {
namespace {

constexpr std::size_t most_passed_bytes = 8 * KiB;
constexpr std::size_t result_overhead = 8;
// In windows. Past the first, tasks are deferred. The second bounds what their workers add all the same.
constexpr double usual_holding = 1.25;
constexpr double most_holding = 2;
// Tasks that give less are worth more than the coordinator's disk, and are not deferred.
constexpr std::uint64_t least_bytes_per_microsecond = 50;

ShardIndex awaited_position(const ReadyResult& result) {
  const std::uint64_t lead = std::uint64_t{result.round.pace.window} * result.span.count / result.data.size();
  const std::uint64_t after = result.span.first + 1;
  return static_cast<ShardIndex>(after - std::clamp<std::uint64_t>(lead, 1, after));
}

}  // namespace

bool ResultBacklog::lets_pass(std::uint64_t driver, std::size_t bytes) {
  return !lanes_.contains(driver) && (passed_[driver] += bytes + result_overhead) <= most_passed_bytes;
}

void ResultBacklog::add(ReadyResult result) {
  lanes_.try_emplace(result.round.driver, Lane{least_sent_})
      .first->second.results.push_back(std::move(result));
}

std::optional<ReadyResult> ResultBacklog::take_next() {
  if (lanes_.empty()) return std::nullopt;
  const auto lane = std::ranges::min_element(lanes_, {}, [](const auto& entry) { return entry.second.sent; });
  auto& [sent, results] = lane->second;
  ReadyResult result = std::move(results.front());
  results.pop_front();
  least_sent_ = std::exchange(sent, sent + result.bytes());
  if (results.empty()) lanes_.erase(lane);
  return result;
}

std::vector<ReadyResult> ResultBacklog::take_round(RoundId round) {
  std::vector<ReadyResult> taken;
  for (auto& [driver, lane] : lanes_) {
    const auto theirs = std::ranges::stable_partition(
        lane.results, [&](const ReadyResult& each) { return each.round.id != round; });
    std::ranges::move(theirs, std::back_inserter(taken));
    lane.results.erase(theirs.begin(), theirs.end());
  }
  std::erase_if(lanes_, [](const auto& entry) { return entry.second.results.empty(); });
  return taken;
}

bool EarlyResults::holds_over(const Waiting& round, double windows) const {
  return static_cast<double>(round.bytes) >= windows * round.results.begin()->second.round.pace.window ||
         static_cast<double>(bytes_) >= windows * limits::result_window;
}

std::optional<ReadyResult> EarlyResults::admit(ReadyResult result) {
  const RoundName::Pace pace = result.round.pace;
  const ShardIndex awaited = awaited_position(result);
  if (pace.window == 0 || awaited <= pace.reached) return result;
  const auto round = rounds_.try_emplace(result.round.id).first;
  Waiting& waiting = round->second;
  const bool was_full =
      !waiting.results.empty() && holds_over(waiting, waiting.defers ? most_holding : usual_holding);
  waiting.defers = pace.may_defer && result.data.size() >= least_bytes_per_microsecond * result.micros;
  waiting.bytes += result.data.size();
  bytes_ += result.data.size();
  waiting.results.emplace(awaited, std::move(result));
  return was_full ? std::optional(take_first(round)) : std::nullopt;
}

ReadyResult EarlyResults::take_first(Rounds::iterator round) {
  Waiting& waiting = round->second;
  ReadyResult result = std::move(waiting.results.extract(waiting.results.begin()).mapped());
  waiting.bytes -= result.data.size();
  bytes_ -= result.data.size();
  if (waiting.results.empty()) rounds_.erase(round);
  return result;
}

std::vector<ReadyResult> EarlyResults::take_reached(RoundId round, ShardIndex position) {
  std::vector<ReadyResult> reached;
  for (auto found = rounds_.find(round); found != rounds_.end(); found = rounds_.find(round)) {
    found->second.asked.reset();
    if (found->second.results.begin()->first > position) break;
    reached.push_back(take_first(found));
  }
  return reached;
}

std::vector<ReadyResult> EarlyResults::take_all() {
  std::vector<ReadyResult> all;
  while (!rounds_.empty()) all.push_back(take_first(rounds_.begin()));
  return all;
}

void EarlyResults::cancel(RoundId round, const std::set<ShardIndex>& shards) {
  const auto found = rounds_.find(round);
  if (found == rounds_.end()) return;
  std::erase_if(found->second.results, [&](const auto& entry) {
    const ReadyResult& result = entry.second;
    if (!shards.empty() && (result.span.count > 1 || !shards.contains(result.span.first))) return false;
    found->second.bytes -= result.data.size();
    bytes_ -= result.data.size();
    return true;
  });
  if (found->second.results.empty()) rounds_.erase(found);
}

std::map<RoundId, ShardIndex> EarlyResults::take_new_waits() {
  std::map<RoundId, ShardIndex> waits;
  for (auto& [round, waiting] : rounds_) {
    const ShardIndex position = waiting.results.begin()->first;
    if (std::exchange(waiting.asked, position) != position) waits[round] = position;
  }
  return waits;
}

// The driver needs none of those tasks to reach the position that the first result awaits.
std::map<RoundId, ShardIndex> EarlyResults::last_tasks_to_run() const {
  std::map<RoundId, ShardIndex> last;
  for (const auto& [round, waiting] : rounds_) {
    if (waiting.defers && holds_over(waiting, usual_holding))
      last[round] = waiting.results.begin()->second.span.first;
  }
  return last;
}

}  // namespace warmgrid::peer
