// The grid as `warmgrid status` shows it.
#pragma once

#include "coordinator/core/grid.hpp"

namespace warmgrid::coordinator {

pb::Status status_of(Grid& grid);

// The fewest copies in RAM, on connected peers, that any shard of the version has.
std::uint32_t min_replicas(const Grid& grid, const Version& version);

}  // namespace warmgrid::coordinator
