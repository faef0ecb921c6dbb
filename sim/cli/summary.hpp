// An outcome as `warmgrid-sim` prints it.
#pragma once

#include "sim/outcome.hpp"
#include "sim/scenario.hpp"

namespace warmgrid::sim {

// A live run has no digest, and does not see where the copies really are.
enum class Mode { simulated, live };

std::string summary_text(const Scenario& scenario, const Outcome& outcome, Mode mode);
// What the figures alone would hide.
std::vector<std::string> warnings_about(const Scenario& scenario, const Outcome& outcome);
std::string summary_json(const Scenario& scenario, const Outcome& outcome, Mode mode);

}  // namespace warmgrid::sim
