// Decides which results of untrusted peers a second peer must repeat, and what a mismatch shows.
//
// A new peer's results count only once they are confirmed. A proven peer's count at once, and a sample is
// repeated afterwards. Most operations declare nothing, so a mismatch may be chance, the time or the machine.
// The majority's result counts, and the loser's results for that operation need confirming again. An
// operation on which peers lose by turns is not audited. A run of losses puts a peer's results in doubt.
// It is quarantined only if its machine cannot explain them, since it has given two results for one task.
#pragma once

#include <memory>
#include <random>

#include "coordinator/core/rounds/result_verifier.hpp"
#include "coordinator/core/rounds/tree_choice.hpp"

namespace warmgrid::coordinator {

// What audits have shown of one operation under one grant.
struct OperationRecord {
  struct Standing {
    std::uint32_t agreements = 0;
    std::uint32_t owed = 0;  // agreements in a row, before its results count unconfirmed again
    std::uint32_t strikes = 0;
    bool was_proven = false;  // before it lost here
    bool is_erratic = false;  // it has given two results for one task
  };

  std::unordered_map<PeerId, Standing> peers;
  std::set<PeerId> unfolded;  // their folds have differed from another's
  Time varies_until;
  bool has_majority = false;  // a mismatch has been settled
  Time checker_after;
  PeerId suspect = no_peer;  // it repeats others' tasks too, so that it is not always the first to run
  std::uint32_t trials_left = 0;
  bool has_large_results = false;
  TreeChoice trees;
};

class Auditor {
 public:
  Auditor(Membership& members, Outbox& out, std::uint64_t seed)
      : members_(members), out_(out), random_(seed) {}

  std::shared_ptr<OperationRecord> record_of(const pb::GrantProof& grant, const std::string& operation);
  void forget(PeerId peer);

  enum class Need { nothing, sample, confirmation };
  // For a task's first result. A state has moved on by the time of a later repetition, so its samples are
  // confirmed.
  Need need_of(Peer& peer, const OperationRecord& operation, bool reads_state);

  // Whether its results count before another peer has confirmed them.
  [[nodiscard]] bool may_fold(const Peer& peer, const OperationRecord& operation) const;
  // Two peers have folded the same tasks. Returns whether they differ by more than rounding. Neither folds
  // again then, and audits of their single results show who is wrong.
  bool judge_folds(OperationRecord& operation, const pb::Check* declared, const Votes& votes);

  struct Verdict {
    std::optional<std::size_t> winner;  // in the votes; none: another peer must run the task
    PeerId dissenter = no_peer;         // unless it may just have rounded otherwise
    enum class Penalty {
      none,
      retry,
      doubt,
      quarantine
    } penalty = Penalty::none;  // retry: it runs the task again
  };
  // A vote has just been added. `declared` is null unless the operation is declared to be repeatable.
  Verdict judge(OperationRecord& operation, const pb::Check* declared, const Votes& votes);
  // No further peer can be asked.
  Verdict waive(OperationRecord& operation, const Votes& votes);

 private:
  // Picks `width` tasks in a row, at a random place in each stretch.
  struct Sampler {
    std::uint32_t left = 0;
    std::uint32_t first = 0;
  };

  bool picks(Sampler& sampler, std::uint32_t width);
  [[nodiscard]] bool varies(const OperationRecord& operation) const {
    return out_.now() < operation.varies_until;
  }
  void on_agreed(OperationRecord& operation, PeerId id);
  Verdict on_outvoted(OperationRecord& operation, bool is_declared, const Votes& votes, std::size_t loser);
  Verdict on_varied(OperationRecord& operation, const Votes& votes);
  [[nodiscard]] std::size_t likeliest(const OperationRecord& operation, const Votes& votes) const;

  Membership& members_;
  Outbox& out_;
  std::mt19937_64 random_;                        // no peer knows its seed
  std::vector<std::array<Sampler, 2>> samplers_;  // by index: without and with a state
  std::map<std::string, std::shared_ptr<OperationRecord>> operations_;
};

}  // namespace warmgrid::coordinator
