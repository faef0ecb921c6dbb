#include "console/profile/analysis.hpp"

#include <cmath>
#include <numeric>

namespace warmgrid::cli {
namespace {

constexpr double notable_slowness = 1.5;
constexpr std::uint64_t least_telling_rounds = 5;
constexpr double notable_share = 0.1;  // of the rounds' time

double in_seconds(std::uint64_t micros) { return static_cast<double>(micros) / 1e6; }

// Between the driver and the coordinator, both ways.
double driver_trip(const pb::ProfiledRound& round) {
  return std::max(0.0, in_seconds(round.answered()) -
                           in_seconds(round.started() + round.window() + round.trace().total()));
}

double length_of_union(std::vector<std::pair<double, double>> spans) {
  std::ranges::sort(spans);
  double length = 0;
  double covered = 0;
  for (const auto& [from, to] : spans) {
    length += std::max(0.0, to - std::max(from, covered));
    covered = std::max(covered, to);
  }
  return length;
}

std::string cause_of(const Analysis::Peer& peer) {
  if (peer.slowness() >= notable_slowness)
    return fmt::format("it took {:.1f} times as long as the others for a byte", peer.slowness());
  if (peer.unfinished > 0)
    return fmt::format("it was lost or late in {}, and others ran its tasks",
                       count_of(peer.unfinished, "round"));
  if (peer.own_bytes > 1.1 * peer.others_bytes) {
    return fmt::format("it had {:.1f} times the others' data, which smaller shards would even out",
                       peer.own_bytes / peer.others_bytes);
  }
  return "it computed as fast as the others, so look to its line, its cores or its other work";
}

class PeerTally {
 public:
  // Returns the part that was answered last, if any was.
  const pb::Trace::Part* add(const pb::ProfiledRound& round) {
    std::vector<const pb::Trace::Part*> first_tries;
    const pb::Trace::Part* last = nullptr;
    for (const pb::Trace::Part& part : round.trace().parts()) {
      Analysis::Peer& peer = peers[part.peer()];
      const PartTimes times(round, part);
      peer.tasks += part.tasks();
      peer.compute += times.computed - times.began;
      peer.unfinished += part.unfinished() && !part.again() ? 1 : 0;
      if (!part.again()) first_tries.push_back(&part);
      if (part.tasks() > 0 && !part.unfinished() && (last == nullptr || part.ended() > last->ended()))
        last = &part;
    }
    for (const pb::Trace::Part* part : first_tries) ++peers[part->peer()].rounds;
    if (first_tries.size() > 1) compare(first_tries);
    return last;
  }

  std::map<std::string, Analysis::Peer> peers;

 private:
  // A peer whose part others had to finish held the round up until its end.
  void compare(const std::vector<const pb::Trace::Part*>& parts) {
    const auto* latest = *std::ranges::max_element(parts, {}, &pb::Trace::Part::ended);
    double mean = 0;
    double busy = 0;
    double bytes = 0;
    for (const pb::Trace::Part* part : parts) {
      mean += in_seconds(part->ended()) / static_cast<double>(parts.size());
      busy += in_seconds(part->busy());
      bytes += static_cast<double>(part->bytes());
    }
    ++peers[latest->peer()].last;
    peers[latest->peer()].imbalance += in_seconds(latest->ended()) - mean;
    for (const pb::Trace::Part* part : parts) {
      const auto own_bytes = static_cast<double>(part->bytes());
      if (own_bytes == 0 || own_bytes == bytes) continue;
      peers[part->peer()].own_bytes += own_bytes;
      peers[part->peer()].others_bytes += (bytes - own_bytes) / static_cast<double>(parts.size() - 1);
      peers[part->peer()].own_pace += in_seconds(part->busy()) / own_bytes;
      peers[part->peer()].others_pace += (busy - in_seconds(part->busy())) / (bytes - own_bytes);
    }
  }
};

}  // namespace

std::string format_seconds(double seconds) {
  return seconds < 1 ? fmt::format("{:.3g} ms", std::min(seconds * 1000, 999.0))
                     : fmt::format("{:.2f} s", seconds);
}

Spread::Spread(std::vector<double> values) : count(values.size()) {
  if (values.empty()) return;
  std::ranges::sort(values);
  const auto n = static_cast<double>(count);
  const auto at = [&](double fraction) {
    return values[static_cast<std::size_t>(std::ceil(fraction * n)) - 1];
  };
  total = std::accumulate(values.begin(), values.end(), 0.0);
  mean = total / n;
  for (const double value : values) deviation += (value - mean) * (value - mean) / n;
  deviation = std::sqrt(deviation);
  std::tie(min, p50, p90, p99, max) = std::tuple(values.front(), at(0.5), at(0.9), at(0.99), values.back());
}

PartTimes::PartTimes(const pb::ProfiledRound& round, const pb::Trace::Part& part) {
  const double span = in_seconds(part.ended()) - in_seconds(part.sent());
  const double held = part.unfinished() ? span : in_seconds(part.held());
  const double threads = std::max(1U, std::min(part.cpus(), part.tasks()));
  sent = in_seconds(round.window() + part.sent()) + driver_trip(round) / (round.resent() ? 1 : 2);
  arrived = sent + (span - held) / 2;
  computed = arrived + held;
  began = computed - std::min(held, in_seconds(part.busy()) / threads);
  answered = sent + span;
}

std::string Analysis::describe(const pb::ProfiledJob& job) {
  std::uint64_t messages = 0;
  std::uint64_t bytes = 0;
  std::uint64_t losses = 0;
  for (const pb::ProfiledJob::Flow& flow : job.flows()) {
    messages += flow.messages();
    bytes += flow.bytes();
  }
  for (const pb::ProfiledJob::Rank& rank : job.ranks()) losses += rank.losses();
  std::string text =
      fmt::format("MPI job {}: {} sent {} with {} in {}; ranks lost on the way: {}.", job.id(),
                  count_of(job.ranks_size(), "rank"), count_of(messages, "message"), format_size(bytes),
                  format_seconds(static_cast<double>(job.micros()) / 1e6), losses);
  if (job.flows().empty()) return text;
  const pb::ProfiledJob::Flow& most =
      *std::ranges::max_element(job.flows(), {}, &pb::ProfiledJob::Flow::bytes);
  return text + fmt::format(" Rank {} sent the most, {} to rank {}.", most.from(), format_size(most.bytes()),
                            most.to());
}

Analysis::Analysis(const Recording& recording) {
  std::ranges::transform(recording.jobs, std::back_inserter(job_findings), describe);
  std::vector<double> rounds, queues, networks, computes, folds;
  std::vector<std::pair<double, double>> spans;
  std::map<std::pair<std::string, std::string>, std::vector<double>> by_operation;
  PeerTally tally;
  recording.for_each_round([&](const pb::ProfiledRound& record) {
    const double answered = in_seconds(record.answered()) - in_seconds(record.started());
    networks.push_back(record.resent() ? 0 : driver_trip(record));
    computes.push_back(0);
    if (const pb::Trace::Part* last = tally.add(record)) {
      const PartTimes times(record, *last);
      networks.back() += 2 * (times.arrived - times.sent);
      computes.back() = times.computed - times.began;
    }
    queues.push_back(std::max(0.0, answered - networks.back() - computes.back()));
    folds.push_back(in_seconds(record.fold()));
    rounds.push_back(answered + folds.back());
    by_operation[{record.operation(), record.dataset()}].push_back(rounds.back());
    spans.emplace_back(recording.seconds_at(record.started()), recording.seconds_at(record.answered()));
  });
  std::tie(round, queue, network, compute, fold) =
      std::tuple(Spread(rounds), Spread(queues), Spread(networks), Spread(computes), Spread(folds));
  busy_seconds = length_of_union(std::move(spans));
  for (auto& [key, times] : by_operation)
    operations.push_back({key.first, key.second, Spread(std::move(times))});
  for (auto& [name, peer] : tally.peers) {
    peer.name = name;
    imbalance += peer.imbalance;
    peers.push_back(peer);
  }
  // Somebody is always last, so a culprit must account for well over its share.
  for (Peer& peer : peers) {
    const bool slow = peer.slowness() >= notable_slowness && compute.total >= notable_share * round.total;
    const bool late = peer.rounds >= least_telling_rounds && peer.imbalance >= notable_share * round.total &&
                      peer.imbalance * static_cast<double>(peers.size()) >= 1.8 * imbalance;
    peer.culprit = slow || late || peer.unfinished > 0;
  }
  std::ranges::stable_sort(peers, std::greater{},
                           [](const Peer& peer) { return std::pair(peer.culprit, peer.imbalance); });
}

std::vector<std::string> Analysis::findings() const {
  if (round.count == 0 && !job_findings.empty()) return job_findings;
  if (round.count == 0)
    return {
        "The command finished no round. Only drivers that use the warmgrid library, and `warmgrid mpirun "
        "--resilient`, can be profiled."};
  const auto share = [&](double part) {
    return fmt::format("{:.0f}%", 100 * part / std::max(round.total, 1e-9));
  };
  std::vector<std::string> lines{
      fmt::format("{} on {}, with a median of {}: {} queue, {} network, {} compute and {} fold.",
                  count_of(round.count, "round"), count_of(peers.size(), "peer"), format_seconds(round.p50),
                  share(queue.total), share(network.total), share(compute.total), share(fold.total))};
  if (peers.size() > 1)
    lines.push_back(fmt::format("Waiting for the last peer took {} of the rounds' time.", share(imbalance)));
  constexpr std::size_t most_named = 5;
  for (std::size_t i = 0; i < std::min(peers.size(), most_named) && peers[i].culprit; ++i) {
    const Peer& peer = peers[i];
    lines.push_back(fmt::format("{} held rounds up: {}. It was last in {} of {}, which cost {}.", peer.name,
                                cause_of(peer), peer.last, count_of(peer.rounds, "round"),
                                format_seconds(peer.imbalance)));
  }
  if (peers.size() > 1 && !peers[0].culprit) lines.emplace_back("No peer stands out as slow.");
  lines.insert(lines.end(), job_findings.begin(), job_findings.end());
  return lines;
}

}  // namespace warmgrid::cli
