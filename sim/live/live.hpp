// Applies a scenario to real processes on loopback, in real time.
#pragma once

#include "sim/run.hpp"

namespace warmgrid::sim {

// Lines, speeds and mixed work are not imitated. `warn` is told of whatever else is left out. SIGINT and
// SIGTERM end the program, leaving no process or file behind; call it before starting any thread.
Outcome run_live(const Scenario& scenario, const RunObserver& observer,
                 const std::function<void(const std::string&)>& warn);

}  // namespace warmgrid::sim
