#include "coordinator/core/data/task_assignment.hpp"

#include <cmath>

#include "coordinator/core/data/fold_blocks.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::uint64_t least_busy_micros = 1000;  // shorter work says more about noise than speed
constexpr double speed_learning_rate = 0.2;
// A change of speed that has the shards shared out again. Long rounds are timed better, and have more to
// gain.
constexpr double notable_speed_ratio = 1.15;
constexpr double notable_in_long_rounds = 1.03;
constexpr std::uint64_t long_busy_micros = 50'000;
constexpr int balancing_passes = 8;
constexpr Duration least_notable_delay = 5ms;
constexpr std::size_t most_timed_operations = 16;

double notable_delay(const Peer& peer) {
  return peer.round_trip() < least_notable_delay ? 0
                                                 : std::chrono::duration<double>(peer.round_trip()).count();
}

// Shards of about one size that have the same holders can change places, so each peer's are made consecutive.
// Its results then fold into few.
void gather_into_runs(const Version& version, std::vector<std::vector<PeerId>> choices,
                      Assignment& assignment) {
  std::vector<PeerId>& server = assignment.server;
  constexpr std::size_t steps_in_a_share = 4;
  constexpr std::uint64_t size_classes = 16;
  std::uint64_t largest = 1;
  for (const BlobRef& blob : version.blobs) largest = std::max(largest, blob.size);
  std::map<std::pair<std::vector<PeerId>, std::uint64_t>, std::vector<ShardIndex>> alike;
  for (ShardIndex index = 0; index < choices.size(); ++index) {
    if (choices[index].size() < 2) continue;
    std::ranges::sort(choices[index]);
    alike[{std::move(choices[index]), (version.blobs[index].size * size_classes + largest / 2) / largest}]
        .push_back(index);
  }
  for (const auto& [kind, shards] : alike) {
    std::vector<PeerId> peers(shards.size());
    std::ranges::transform(shards, peers.begin(), [&](ShardIndex index) { return server[index]; });
    std::ranges::sort(peers);
    const std::size_t step =
        assignment.has_large_folds
            ? std::bit_floor(std::max<std::size_t>(shards.size() / kind.first.size() / steps_in_a_share, 1))
            : 1;
    for (std::size_t i = 0; i < shards.size(); ++i)
      server[shards[i]] = peers[std::min(i / step * step + step / 2, peers.size() - 1)];
  }
}

}  // namespace

std::string why_unserved(const Membership& members, const OriginBlobs& origin, const Shard& shard) {
  bool loading = false;
  for (const Holder& holder : shard.holders) {
    if (!members[holder.peer].can_work()) continue;
    if (holder.copy >= Copy::stored) return {};
    loading = true;
  }
  if (loading) return "peers are loading them";
  if (members.settling()) return "the coordinator has just started, and is waiting for its peers to report";
  if (!origin.has(shard.blob.hash)) {
    return "the coordinator's copy is damaged and no connected peer has another; put the dataset again";
  }
  if (std::ranges::none_of(members.peers(), &Peer::connected))
    return "no peer is connected; start or add one";
  if (std::ranges::none_of(members.peers(), &Peer::active))
    return "every peer is paused; `warmgrid status` says why";
  return "no peer can take them; see `warmgrid status`, and add a peer or remove a dataset";
}

std::optional<int> TaskAssignment::rank(const Holder& holder) const {
  const Peer& peer = members_[holder.peer];
  if (!peer.can_work() || holder.copy < Copy::stored) return std::nullopt;
  if (peer.standing.suspect()) return 4;
  if (peer.standing.leaving()) return 3;
  if (holder.copy == Copy::stored) return 2;
  return holder.copy == Copy::warm && !peer.record.draining() ? 0 : 1;
}

// A peer keeps its share unless a move makes the round end sooner.
void TaskAssignment::assign(const Version& version, Assignment& assignment) const {
  std::vector<PeerId>& server = assignment.server;
  std::vector<double> bytes(members_.peers().size());
  const auto finish = [&](PeerId id, double extra) {
    return (bytes[index_of(id)] + extra) / (members_[id].speed * members_[id].facts.cpus()) +
           notable_delay(members_[id]) * assignment.bytes_per_second.value_or(0);
  };
  std::vector<std::vector<PeerId>> choices(version.blobs.size());
  for (ShardIndex index = 0; index < choices.size(); ++index) {
    int best = std::numeric_limits<int>::max();
    for (const Holder& holder : replicas_.at(version.blobs[index].hash).holders) {
      const auto place = rank(holder);
      if (!place || *place > best) continue;
      if (std::exchange(best, *place) != *place) choices[index].clear();
      choices[index].push_back(holder.peer);
    }
    if (std::ranges::find(choices[index], server[index]) == choices[index].end())
      server[index] = no_peer;
    else
      bytes[index_of(server[index])] += static_cast<double>(version.blobs[index].size);
  }
  bool moved = true;
  for (int pass = 0; pass < balancing_passes && std::exchange(moved, false); ++pass) {
    for (ShardIndex index = 0; index < choices.size(); ++index) {
      if (choices[index].empty()) continue;
      const auto size = static_cast<double>(version.blobs[index].size);
      PeerId& current = server[index];
      if (current != no_peer) bytes[index_of(current)] -= size;
      const PeerId best = std::ranges::min(choices[index], {}, [&](PeerId id) { return finish(id, size); });
      if (current == no_peer || finish(best, size) < finish(current, size)) {
        current = best;
        moved = true;
      }
      bytes[index_of(current)] += size;
    }
  }
  gather_into_runs(version, std::move(choices), assignment);
}

const Assignment& TaskAssignment::assignment(const Version& version) {
  Assignment& assignment = assignments_[version.id];
  if (!replicas_.take_change(version.id)) return assignment;
  assignment.server.resize(version.blobs.size(), no_peer);
  assign(version, assignment);

  auto told = std::exchange(assignment.shards, {});
  for (ShardIndex index = 0; index < assignment.server.size(); ++index) {
    if (assignment.server[index] != no_peer) assignment.shards[assignment.server[index]].push_back(index);
  }
  // A relay would still pass it whole rounds.
  for (const auto& [peer, shards] : told) {
    if (!shards.empty() && !assignment.shards.contains(peer))
      members_.change_for(peer).mutable_serve()->set_version(raw(version.id));
  }
  for (const auto& [peer, shards] : assignment.shards) {
    const std::pair terms(fold_blocks(members_, replicas_, version, peer, shards), members_[peer].trusted());
    if (std::exchange(assignment.terms[peer], terms) == terms && told[peer] == shards) continue;
    auto& serve = *members_.change_for(peer).mutable_serve();
    serve.set_version(raw(version.id));
    serve.mutable_shards()->Add(shards.begin(), shards.end());
    serve.mutable_blocks()->Add(terms.first.begin(), terms.first.end());
    serve.set_is_trusted(terms.second);
  }
  return assignment;
}

void TaskAssignment::on_large_fold(const Version& version) {
  if (!std::exchange(assignments_[version.id].has_large_folds, true))
    replicas_.touch(replicas_.at(version.blobs.front().hash));
}

// One that has not been timed may be long, and then every peer is needed.
void TaskAssignment::expect(const Version& version, GrantId grant, const std::string& operation) {
  Assignment& assignment = assignments_[version.id];
  if (!assignment.bytes_per_second || assignment.timed_operations.contains({grant, operation})) return;
  assignment.bytes_per_second.reset();
  replicas_.touch(replicas_.at(version.blobs.front().hash));
}

// The estimate falls at once and rises only after several rounds, so that it follows the longest of mixed
// operations.
void TaskAssignment::learn_pace(const Version& version, GrantId grant, const std::string& operation,
                                const std::vector<Effort>& efforts) {
  Assignment& assignment = assignments_[version.id];
  const auto is_far = [&](const Effort& effort) { return notable_delay(members_[effort.peer]) > 0; };
  if (efforts.empty() || (!assignment.bytes_per_second && std::ranges::none_of(efforts, is_far))) return;
  if (assignment.timed_operations.size() >= most_timed_operations) assignment.timed_operations.clear();
  assignment.timed_operations.emplace(grant, operation);
  double bytes = 0;
  double seconds = 1e-6;
  for (const Effort& effort : efforts) {
    bytes += static_cast<double>(effort.bytes);
    seconds += 1e-6 * static_cast<double>(effort.busy_micros) * members_[effort.peer].speed;
  }
  const double rate = bytes / seconds;
  const double known = assignment.bytes_per_second.value_or(0);
  assignment.faster_rounds = rate > 2 * known ? assignment.faster_rounds + 1 : 0;
  if (known > 0 && rate > known / 2 && assignment.faster_rounds < 8) return;
  assignment.bytes_per_second = rate;
  assignment.faster_rounds = 0;
  replicas_.touch(replicas_.at(version.blobs.front().hash));
}

void TaskAssignment::on_lost(PeerId peer) {
  for (auto& [version, assignment] : assignments_) assignment.shards.erase(peer);
}

void TaskAssignment::measure(std::vector<Effort>& efforts) {
  std::ranges::sort(efforts, {}, &Effort::peer);
  for (std::size_t i = 1; i < efforts.size(); ++i) {
    if (efforts[i].peer != efforts[i - 1].peer) continue;
    efforts[i].bytes += std::exchange(efforts[i - 1].bytes, 0);
    efforts[i].busy_micros += efforts[i - 1].busy_micros;
  }
  const auto telling = [](const Effort& effort) { return effort.bytes > 0 && effort.busy_micros > 0; };
  const auto log_rate = [](const Effort& effort) {
    return std::log(static_cast<double>(effort.bytes) / static_cast<double>(effort.busy_micros));
  };
  double offset = 0;
  double count = 0;
  std::uint64_t longest = 0;
  for (const Effort& effort : efforts) {
    if (!telling(effort)) continue;
    offset += log_rate(effort) - std::log(members_[effort.peer].speed);
    longest = std::max(longest, effort.busy_micros);
    ++count;
  }
  if (count < 2 || longest < least_busy_micros) return;
  for (const Effort& effort : efforts) {
    if (!telling(effort)) continue;
    double& speed = members_[effort.peer].speed;
    // One round can move the estimate only so far, whatever happened in it or was claimed.
    const double surprise = std::clamp(log_rate(effort) - offset / count - std::log(speed), -1.0, 1.0);
    speed = std::clamp(speed * std::exp(speed_learning_rate * surprise), 1.0 / 16, 16.0);
    double& assigned = members_[effort.peer].assigned_speed;
    if (std::max(speed / assigned, assigned / speed) <
        (effort.busy_micros < long_busy_micros ? notable_speed_ratio : notable_in_long_rounds))
      continue;
    assigned = speed;
    replicas_.touch_all_on(effort.peer);
  }
}

}  // namespace warmgrid::coordinator
