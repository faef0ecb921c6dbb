// What the same departures would cost a program that starts again whenever it loses a PC, as MPI ones do.
#pragma once

#include "sim/outcome.hpp"
#include "sim/scenario.hpp"

namespace warmgrid::sim {

enum class Spread {
  every_pc,    // all that are online, up to one for each shard, as the grid does
  fewest_pcs,  // just enough to hold the data: slower rounds, but rarer failures
};

// This is a formula, not the cores. The program takes PCs that are online, loads all its data from the
// coordinator's machine at the pool's typical rates, and answers rounds until one of those PCs departs. It
// notices a silent departure after three heartbeats, as the grid does, and no other fault touches it. A round
// takes no time beyond its wait for the next such spell, so the outcome's latencies are stalls.
Outcome restart_on_failure(const Scenario& scenario, Spread spread);

}  // namespace warmgrid::sim
