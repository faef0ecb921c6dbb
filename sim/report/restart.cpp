#include "sim/report/restart.hpp"

#include <set>

#include "sim/faults.hpp"
#include "sim/world/random.hpp"

namespace warmgrid::sim {
namespace {

struct Move {
  Duration at;
  bool departs;  // returns come first, as a peer can be back at the moment it goes again
  std::uint32_t peer;
  bool silently = false;

  auto operator<=>(const Move&) const = default;
};

std::vector<Move> moves_of(const Scenario& scenario) {
  std::vector<Move> moves;
  for (const Fault& fault : plan_faults(scenario)) {
    if (fault.kind > Fault::Kind::shut_down) continue;
    moves.push_back({fault.at, true, fault.peer,
                     fault.kind == Fault::Kind::frozen || fault.kind == Fault::Kind::powered_off});
    moves.push_back({fault.at + fault.length, false, fault.peer});
  }
  std::ranges::sort(moves);
  return moves;
}

}  // namespace

Outcome restart_on_failure(const Scenario& scenario, Spread spread) {
  const Pool& pool = scenario.pool;
  const std::uint64_t shards = std::uint64_t{scenario.work.shards} * scenario.work.drivers;
  const std::uint64_t each = std::max<std::uint64_t>(pool.memory / scenario.work.shard_size, 1);
  const std::uint64_t needed = (shards + each - 1) / each;
  const auto bytes = static_cast<double>(shards * scenario.work.shard_size);

  std::vector<std::uint32_t> online(pool.peers);  // those that have been up longest come first
  for (std::uint32_t peer = 0; peer < pool.peers; ++peer) online[peer] = peer;
  std::set<std::uint32_t> members;
  Duration started{};
  Duration load_time{};
  const Duration period = scenario.work.round_period;
  Random random(scenario.seed, 2);
  Duration period_start{};
  Duration next_round{};
  Duration noticed{};
  Outcome outcome;

  const auto start = [&](Duration now) {
    if (online.size() < needed) return;
    const std::uint64_t count =
        spread == Spread::fewest_pcs ? needed : std::min<std::uint64_t>(online.size(), shards);
    members.insert(online.begin(), online.begin() + static_cast<std::ptrdiff_t>(count));
    started = std::max(now, noticed);
    load_time =
        seconds(bytes / std::min(pool.coordinator_bandwidth, pool.download * static_cast<double>(count)));
  };
  const auto stop = [&](Duration now) {
    if (members.empty()) return;
    members.clear();
    outcome.bytes_from_origin += static_cast<std::uint64_t>(
        bytes * std::clamp(in_seconds(now - started) / in_seconds(load_time + 1ns), 0.0, 1.0));
    const Duration ready = started + load_time;
    if (ready > now) return;
    if (!outcome.loaded_at) outcome.loaded_at = period_start = next_round = ready;
    // Each round comes somewhere in its period, so that none keeps in step with a trace's whole minutes.
    for (; next_round < std::min(now, scenario.length);
         next_round = (period_start += period) + random.between({}, period)) {
      outcome.rounds.push_back({next_round, std::max(ready - next_round, Duration{})});
    }
  };

  const std::vector<Move> moves = moves_of(scenario);
  Duration now{};
  for (const Move& move : moves) {
    if (move.at > now && members.empty()) start(now);
    now = move.at;
    if (!move.departs) {
      online.push_back(move.peer);
      continue;
    }
    std::erase(online, move.peer);
    if (!members.contains(move.peer)) continue;
    stop(now);
    ++outcome.departures;
    if (move.silently) noticed = now + missed_heartbeats * scenario.coordinator.heartbeat;
  }
  if (members.empty()) start(now);
  stop(std::max(scenario.length, started + load_time));
  if (outcome.loaded_at >= scenario.length) outcome.loaded_at.reset();
  return outcome;
}

}  // namespace warmgrid::sim
