#include "coordinator/core/rounds/auditor.hpp"

#include <algorithm>

#include "coordinator/core/rounds/rounding_differences.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::uint32_t results_after_loss = 256;
constexpr std::uint32_t tasks_per_sample = 40;
constexpr std::uint32_t state_sample_width = 8;  // so that few rounds wait for a second peer
// Where results vary by chance, either peer loses a mismatch, so this many in a row are 1 in 16,384.
constexpr std::uint32_t strikes_to_convict = 14;
// An operation on which a peer has never agreed may depend on the machine.
constexpr std::uint32_t agreements_to_strike = 16;
constexpr std::uint32_t most_trials = 1000;
constexpr Duration varying_period = 1h;
constexpr std::size_t most_operation_records = 4096;

bool compute_alike(const Peer& a, const Peer& b) {
  return a.facts.arithmetic() == b.facts.arithmetic() &&
         a.facts.platform().glibc() == b.facts.platform().glibc() &&
         a.facts.platform().processor() == b.facts.platform().processor();
}

std::uint32_t owed_by(const OperationRecord& operation, PeerId peer) {
  const auto found = operation.peers.find(peer);
  return found == operation.peers.end() ? 0 : found->second.owed;
}

}  // namespace

std::shared_ptr<OperationRecord> Auditor::record_of(const pb::GrantProof& grant,
                                                    const std::string& operation) {
  if (operations_.size() >= most_operation_records)
    std::erase_if(operations_, [](const auto& entry) { return entry.second.use_count() == 1; });
  auto& record = operations_[grant.grant().signature() + operation];
  if (!record) record = std::make_shared<OperationRecord>();
  return record;
}

void Auditor::forget(PeerId peer) {
  for (auto& [key, operation] : operations_) operation->peers.erase(peer);
}

bool Auditor::picks(Sampler& sampler, std::uint32_t width) {
  if (sampler.left == 0)
    sampler = {tasks_per_sample * width, static_cast<std::uint32_t>(random_() % tasks_per_sample) * width};
  return --sampler.left - sampler.first < width;
}

Auditor::Need Auditor::need_of(Peer& peer, const OperationRecord& operation, bool reads_state) {
  if (peer.trusted() || varies(operation)) return Need::nothing;
  if (!peer.proven() || owed_by(operation, peer.id) > 0) return Need::confirmation;
  if (samplers_.size() <= index_of(peer.id)) samplers_.resize(index_of(peer.id) + 1);
  if (!picks(samplers_[index_of(peer.id)][reads_state ? 1 : 0], reads_state ? state_sample_width : 1))
    return Need::nothing;
  return reads_state ? Need::confirmation : Need::sample;
}

bool Auditor::may_fold(const Peer& peer, const OperationRecord& operation) const {
  return peer.trusted() || varies(operation) ||
         (peer.proven() && owed_by(operation, peer.id) == 0 && !operation.unfolded.contains(peer.id));
}

bool Auditor::judge_folds(OperationRecord& operation, const pb::Check* declared, const Votes& votes) {
  if (varies(operation) ||
      agree(declared != nullptr ? *declared : pb::Check::default_instance(), votes[0], votes[1]) ||
      (!votes[0].large && !votes[1].large && differ_by_rounding(votes[0].data, votes[1].data)))
    return false;
  for (const Vote& vote : votes) operation.unfolded.insert(vote.peer);
  return true;
}

void Auditor::on_agreed(OperationRecord& operation, PeerId id) {
  OperationRecord::Standing& standing = operation.peers[id];
  standing.agreements = std::min(standing.agreements + 1, agreements_to_strike);
  if (standing.owed == 1) standing = {.agreements = standing.agreements};
  if (standing.owed > 1) --standing.owed;
  Peer& peer = members_[id];
  if (peer.proven() || peer.presence == Peer::Presence::expelled) return;
  peer.record.set_confirmed(peer.record.confirmed() + 1);
  if (peer.proven()) members_.save(peer);
}

std::size_t Auditor::likeliest(const OperationRecord& operation, const Votes& votes) const {
  const auto credit = [&](const Vote& vote) {
    const Peer& peer = members_[vote.peer];
    return std::tuple(peer.trusted(), owed_by(operation, vote.peer) == 0, peer.record.confirmed());
  };
  return std::ranges::max_element(votes, {}, credit) - votes.begin();
}

Auditor::Verdict Auditor::on_varied(OperationRecord& operation, const Votes& votes) {
  const std::size_t winner = likeliest(operation, votes);
  if (varies(operation)) return {winner};
  for (const auto& [id, standing] : operation.peers) {
    Peer& peer = members_[id];
    if (!standing.was_proven || standing.strikes >= strikes_to_convict || peer.record.quarantined() ||
        peer.presence == Peer::Presence::expelled)
      continue;
    peer.record.set_confirmed(results_to_prove);
    members_.save(peer);
  }
  operation = {.varies_until = out_.now() + varying_period};
  return {winner};
}

Auditor::Verdict Auditor::on_outvoted(OperationRecord& operation, bool is_declared, const Votes& votes,
                                      std::size_t loser) {
  const Vote& lost = votes[loser];
  const Vote& won = votes[2];
  const PeerId other_winner = votes[1 - loser].peer;
  Peer& peer = members_[lost.peer];
  if (peer.trusted() || owed_by(operation, won.peer) > 0 || owed_by(operation, other_winner) > 0)
    return on_varied(operation, votes);

  operation.has_majority = true;
  on_agreed(operation, won.peer);
  on_agreed(operation, other_winner);
  OperationRecord::Standing& standing = operation.peers[lost.peer];
  standing.owed = results_after_loss;
  const bool is_large = lost.large && won.large;
  if (!is_declared && !lost.large && !won.large && differ_by_rounding(lost.data, won.data, possible_rounding))
    return {2, differ_by_rounding(lost.data, won.data) ? no_peer : lost.peer};

  const bool was_proven = peer.proven();
  standing.was_proven |= was_proven;
  peer.record.set_confirmed(0);
  if (was_proven && peer.presence != Peer::Presence::expelled) members_.save(peer);
  using Penalty = Verdict::Penalty;
  if (is_declared)
    return {2, lost.peer, ++standing.strikes >= strikes_to_convict ? Penalty::quarantine : Penalty::none};
  if (is_large || standing.agreements < agreements_to_strike ||
      !(compute_alike(peer, members_[won.peer]) || compute_alike(peer, members_[other_winner])))
    return {2, lost.peer};

  if (operation.trials_left == 0 && standing.strikes < strikes_to_convict) {
    operation.suspect = lost.peer;
    operation.trials_left = most_trials;
  }
  // The first to run loses wherever the result depends on the time.
  if (loser == 0) return {2, lost.peer};
  if (++standing.strikes < strikes_to_convict)
    return {2, lost.peer, standing.is_erratic ? Penalty::none : Penalty::retry};
  if (standing.is_erratic) return {2, lost.peer, Penalty::quarantine};
  return {2, lost.peer, standing.strikes == strikes_to_convict ? Penalty::doubt : Penalty::none};
}

Auditor::Verdict Auditor::judge(OperationRecord& operation, const pb::Check* declared, const Votes& votes) {
  if (varies(operation)) return on_varied(operation, votes);
  const pb::Check& check = declared != nullptr ? *declared : pb::Check::default_instance();
  const std::size_t last = votes.size() - 1;
  for (std::size_t earlier = 0; earlier < last; ++earlier) {
    if (!agree(check, votes[earlier], votes[last])) continue;
    // Large results are compared by their hashes, which no tolerance covers.
    if (last == 2)
      return on_outvoted(operation, declared != nullptr && !(is_tolerant(check) && votes[last].large), votes,
                         1 - earlier);
    for (const Vote& vote : votes) on_agreed(operation, vote.peer);
    return {last};
  }
  return last == 2 ? on_varied(operation, votes) : Verdict{};
}

Auditor::Verdict Auditor::waive(OperationRecord& operation, const Votes& votes) {
  const std::size_t winner = likeliest(operation, votes);
  Peer& peer = members_[votes[winner].peer];
  peer.unconfirmed_tasks += peer.trusted() || varies(operation) ? 0 : 1;
  if (votes.size() < 2 || varies(operation)) return {winner};
  const Vote& lost = votes[1 - winner];
  if (peer.trusted() && !members_[lost.peer].trusted()) operation.peers[lost.peer].owed = results_after_loss;
  return {winner, !lost.large && differ_by_rounding(lost.data, votes[winner].data) ? no_peer : lost.peer};
}

}  // namespace warmgrid::coordinator
