// Decides which holder of each shard runs its tasks, by the measured speed and delay of the peers.
#pragma once

#include "coordinator/core/data/replicas.hpp"

namespace warmgrid::coordinator {

struct Assignment {
  bool has_large_folds = false;  // then shares are rounded, since an odd one folds into more results
  // While only these operations run, a peer's delay counts against it: as this many bytes for each second.
  std::set<std::pair<GrantId, std::string>> timed_operations;
  std::optional<double> bytes_per_second;
  int faster_rounds = 0;                             // than that, in a row
  std::vector<PeerId> server;                        // by shard; no_peer where nobody can
  std::map<PeerId, std::vector<ShardIndex>> shards;  // by server, as the peers have been told
  std::map<PeerId, std::pair<std::vector<std::uint32_t>, bool>>
      terms;  // and their blocks, and if they are trusted
};

// How much one peer did in one round.
struct Effort {
  PeerId peer;
  std::uint64_t bytes = 0;
  std::uint64_t busy_micros = 0;
};

// Why no peer can run the shard's tasks, with the way out; empty if one can.
std::string why_unserved(const Membership& members, const OriginBlobs& origin, const Shard& shard);

class TaskAssignment {
 public:
  TaskAssignment(Membership& members, Replicas& replicas) : members_(members), replicas_(replicas) {}

  // Brings the assignment up to date first, and tells the peers whose share changed.
  const Assignment& assignment(const Version& version);
  void on_version_removed(VersionId version) { assignments_.erase(version); }
  void on_lost(PeerId peer);
  void on_large_fold(const Version& version);
  // Before a round is started, and with its efforts when it has ended.
  void expect(const Version& version, GrantId grant, const std::string& operation);
  void learn_pace(const Version& version, GrantId grant, const std::string& operation,
                  const std::vector<Effort>& efforts);
  // Peers are compared within one round only, where they did the same work.
  // A peer may be listed more than once.
  void measure(std::vector<Effort>& efforts);

  // How good a choice a holder is: lower is better, and nothing means that it cannot run the task.
  [[nodiscard]] std::optional<int> rank(const Holder& holder) const;

 private:
  void assign(const Version& version, Assignment& assignment) const;

  Membership& members_;
  Replicas& replicas_;
  std::map<VersionId, Assignment> assignments_;
};

}  // namespace warmgrid::coordinator
