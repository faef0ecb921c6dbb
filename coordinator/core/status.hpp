// The grid as `warmgrid status` shows it.
#pragma once

#include "coordinator/core/grid.hpp"

namespace warmgrid::coordinator {

pb::Status status_of(Grid& grid, const Identity& asker);
pb::ShardMap map_of(const Grid& grid, const Version& version);

// Names a driver to others, without giving away its session.
std::string public_id(const Session& session);

// Logs when a dataset falls short of its replicas, and when it has them again.
class RepairLog {
 public:
  explicit RepairLog(Grid& grid) : grid_(grid) {}
  void every_second();

 private:
  Grid& grid_;
  std::uint64_t seen_epoch_ = 0;
  std::map<VersionId, bool> whole_;  // of versions that have been whole
};

// The fewest copies in RAM, on connected peers, that any shard of the version has.
std::uint32_t min_replicas(const Grid& grid, const Version& version);

}  // namespace warmgrid::coordinator
