// Runs one scenario under many seeds.
#pragma once

#include <functional>

#include "sim/outcome.hpp"
#include "sim/scenario.hpp"

namespace warmgrid::sim {

struct Sweep {
  std::uint64_t seeds = 100;  // from the scenario's own
  std::uint32_t jobs = 1;
  bool stop_at_first = false;
};

// `on_outcome` is called for one seed at a time, in order.
void sweep(const Scenario& scenario, const Sweep& plan,
           const std::function<void(std::uint64_t seed, const Outcome&)>& on_outcome);

}  // namespace warmgrid::sim
