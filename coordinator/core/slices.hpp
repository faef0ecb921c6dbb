// Tells each peer the part of the plan that concerns it, and remembers what each has been told.
#pragma once

#include <map>
#include <set>

#include "coordinator/core/datasets.hpp"
#include "coordinator/core/membership.hpp"

namespace warmgrid::coordinator {

// A peer that is told of a dataset's shard is also told of the grants on that dataset, so a replica has
// its workers running before it is needed.
class Slices {
 public:
  explicit Slices(Membership& members) : members_(members) {}

  void add_shard(PeerId peer, const Version& version, ShardIndex index);
  void close_version(const Version& version);
  void open_grant(GrantId id, const std::string& dataset, const pb::GrantProof& proof);
  void close_grant(GrantId id);
  [[nodiscard]] const pb::GrantProof& proof(GrantId id) const { return grants_.at(id).proof; }
  // Its next connection starts from nothing.
  void on_lost(PeerId peer);

 private:
  struct GrantEntry {
    std::string dataset;
    pb::GrantProof proof;
    std::set<PeerId> told;
  };
  struct VersionEntry {
    std::string dataset;
    std::set<PeerId> told;
  };

  void tell(PeerId peer, GrantId id, GrantEntry& grant);

  Membership& members_;
  std::map<VersionId, VersionEntry> versions_;
  std::map<GrantId, GrantEntry> grants_;
};

}  // namespace warmgrid::coordinator
