#include "coordinator/core/rounds/task_watchdog.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr Duration first_probe = 20ms;
constexpr Duration longest_probe_interval = 1s;
// For its answer, beyond three round trips. A peer whose answers have lately been slow gets twice their time.
constexpr Duration least_probe_patience = 20ms;
constexpr Duration most_probe_patience = 150ms;
constexpr Duration longest_telling_answer = 250ms;  // a longer one is of a peer that was frozen
constexpr Duration least_patience = 1s;
constexpr Duration new_operation_patience = 60s;
constexpr int slowness_factor = 4;
constexpr Duration granularity = 2ms;  // so that a large pool is not scanned for every timer

// The answers of many peers queue on the coordinator's line and in its loop. Taken for silence, that would
// bring probes and backups, and so a longer queue.
Duration crowding_of(std::ptrdiff_t owing_peers) {
  return std::max<std::ptrdiff_t>(owing_peers - 8, 0) * 250us;
}

}  // namespace

TaskWatchdog::Watch* TaskWatchdog::find(PeerId peer, GrantId grant) {
  const auto watches = peers_.find(peer);
  if (watches == peers_.end()) return nullptr;
  const auto watch = watches->second.find(grant);
  return watch == watches->second.end() ? nullptr : &watch->second;
}

void TaskWatchdog::on_dispatched(PeerId peer, GrantId grant, RoundId round, std::uint32_t tasks,
                                 std::optional<Duration> usual, bool has_large_values, Time now) {
  Watch& watch = peers_[peer][grant];
  if (watch.parts.empty()) watch.heard = now;
  if (watch.parts.empty() || round < watch.parts.begin()->first) watch.progressed = now;
  Part& part = watch.parts[round];
  part.tasks += tasks;
  part.has_large_values = has_large_values;
  part.patience = usual ? std::max(least_patience, slowness_factor * *usual) : new_operation_patience;
  check_at_ = std::min(check_at_, now + first_probe);
}

void TaskWatchdog::on_withdrawn(PeerId peer, GrantId grant, RoundId round, std::uint32_t tasks, Time now) {
  Watch& watch = *find(peer, grant);
  const auto part = watch.parts.find(round);
  part->second.tasks -= tasks;
  if (part->second.tasks > 0) return;
  if (part == watch.parts.begin()) watch.progressed = now;
  watch.parts.erase(part);
  if (watch.late) check_at_ = now;
}

Duration TaskWatchdog::on_answered(PeerId peer, GrantId grant, RoundId round, std::uint32_t tasks, Time now) {
  Watch& watch = *find(peer, grant);
  Duration gap{};
  if (watch.parts.begin()->first == round) gap = now - std::exchange(watch.progressed, now);
  watch.heard = now;
  // Results prove life as well as an answer would, and the answer may be queued behind more of them.
  if (watch.probed) watch.probed = now;
  watch.silent = false;
  if (watch.late) check_at_ = now;
  on_withdrawn(peer, grant, round, tasks, now);
  return gap;
}

void TaskWatchdog::set_holding(PeerId peer, GrantId grant, RoundId round, bool is_holding, Time now) {
  Watch* watch = find(peer, grant);
  if (watch == nullptr || !watch->parts.contains(round)) return;
  if (std::exchange(watch->parts.at(round).is_holding, is_holding) == is_holding) return;
  if (watch->parts.begin()->first == round) watch->progressed = now;
  check_at_ = std::min(check_at_, watch->late ? now : now + first_probe);
}

void TaskWatchdog::on_probe_answered(PeerId peer, GrantId grant, Time now) {
  Watch* watch = find(peer, grant);
  if (watch == nullptr) return;
  if (const auto probed = std::exchange(watch->probed, std::nullopt);
      probed && now - *probed < longest_telling_answer) {
    Duration& slowest = slowest_answers_[peer];
    slowest = std::max(now - *probed - members_[peer].round_trip(), slowest - slowest / 16);
  }
  watch->silent = false;
  watch->heard = now;
  check_at_ = std::min(check_at_, watch->late ? now : now + first_probe);
}

void TaskWatchdog::on_lost(PeerId peer) {
  peers_.erase(peer);
  slowest_answers_.erase(peer);
  members_.set_pace(peer, Pace::on_time);
}

void TaskWatchdog::excuse(Duration stall) {
  for (auto& [peer, watches] : peers_) {
    for (auto& [grant, watch] : watches) {
      if (watch.late) continue;
      watch.progressed += stall;
      if (watch.probed) *watch.probed += stall;
    }
  }
}

std::vector<RoundId> TaskWatchdog::rounds_on(PeerId peer) const {
  std::vector<RoundId> rounds;
  if (!peers_.contains(peer)) return rounds;
  for (const auto& [grant, watch] : peers_.at(peer)) {
    for (const auto& [round, part] : watch.parts) rounds.push_back(round);
  }
  return rounds;
}

std::uint64_t TaskWatchdog::tasks_on(PeerId peer) const {
  std::uint64_t tasks = 0;
  if (!peers_.contains(peer)) return tasks;
  for (const auto& [grant, watch] : peers_.at(peer)) {
    for (const auto& [round, part] : watch.parts) tasks += part.tasks;
  }
  return tasks;
}

// Returns when to look again.
Time TaskWatchdog::examine(const Peer& peer, GrantId grant, Watch& watch, Duration crowding, Time now) {
  Time next = never;
  const auto passed = [&](Time when) {
    if (now < when) next = std::min(next, when);
    return now >= when;
  };
  if (!watch.probed && !watch.parts.empty()) {
    const Duration interval =
        std::clamp((watch.heard - watch.progressed) / 4, first_probe, longest_probe_interval);
    if (passed(watch.heard + interval + peer.round_trip() + peer.tree.detour + crowding)) {
      out_.note_to(peer.connection).add_probes(raw(grant));
      watch.probed = now;
    }
  }
  const auto slowest = slowest_answers_.find(peer.id);
  const bool may_queue = !watch.parts.empty() && watch.parts.begin()->second.has_large_values;
  const Duration probe_patience =
      may_queue ? most_probe_patience
                : std::clamp(slowest != slowest_answers_.end() ? 2 * slowest->second : Duration{},
                             least_probe_patience, most_probe_patience);
  watch.silent = watch.probed &&
                 (watch.silent || passed(*watch.probed + probe_patience + 3 * peer.round_trip() + crowding));
  const bool slow = !watch.parts.empty() && !watch.parts.begin()->second.is_holding &&
                    passed(watch.progressed + watch.parts.begin()->second.patience);
  watch.late = watch.silent || slow;
  return next;
}

std::vector<PeerId> TaskWatchdog::check(Time now) {
  std::vector<PeerId> changed;
  if (now < check_at_) return changed;
  const auto owes = [](const auto& entry) {
    return std::ranges::any_of(entry.second, [](const auto& watch) { return !watch.second.parts.empty(); });
  };
  const Duration crowding = crowding_of(std::ranges::count_if(peers_, owes));
  // It shrinks as they answer, so the last of them is found as soon as a lone one would be.
  check_at_ = crowding > 5 * granularity ? now + first_probe : never;
  for (auto entry = peers_.begin(); entry != peers_.end();) {
    Peer& peer = members_[entry->first];
    bool late = false;
    bool silent = false;
    for (auto& [grant, watch] : entry->second) {
      check_at_ = std::min(check_at_, examine(peer, grant, watch, crowding, now));
      late |= watch.late;
      silent |= watch.silent;
    }
    if (members_.set_pace(peer.id, silent ? Pace::silent : late ? Pace::late : Pace::on_time))
      changed.push_back(peer.id);
    std::erase_if(entry->second,
                  [](const auto& watch) { return watch.second.parts.empty() && !watch.second.probed; });
    entry = entry->second.empty() ? peers_.erase(entry) : std::next(entry);
  }
  check_at_ = std::max(check_at_, now + granularity + std::min<Duration>(crowding, 10ms));
  return changed;
}

}  // namespace warmgrid::coordinator
