#include <fmt/format.h>

#include <cmath>

#include "base/errors.hpp"
#include "sim/scenario.hpp"

namespace warmgrid::sim {
namespace {

// PCs in one building: a fast network with no NAT.
Scenario on_a_campus(Availability availability) {
  return {.pool = {.latency = 300us, .upload = 60e6, .download = 60e6, .behind_nat = 0},
          .availability = std::move(availability)};
}

// Small, so that thousands of seeds can be swept, and with a fault every few seconds.
Scenario storm() {
  return {.length = 5min,
          .pool = {.peers = 6,
                   .memory = 64 * MiB,
                   .speed_spread = 4,
                   .latency = 3ms,
                   .upload = 20e6,
                   .download = 40e6,
                   .line_spread = 5},
          .work = {.shards = 12,
                   .shard_size = 2 * MiB,
                   .round_period = 2s,
                   .task_time = 20ms,
                   .drivers = 2,
                   .mixed = true},
          .coordinator = {.grace = 30s, .tree_peers = 3},
          .availability = Sessions{{0.7, 0.02}, {0.6, 0.005}},
          .departures = {.return_empty = 0.2},
          .faults = {.connection_loss = 15s,
                     .partition = 60s,
                     .coordinator_crash = 90s,
                     .coordinator_freeze = 150s,
                     .disk_full = 60s,
                     .disk_stall = 60s,
                     .damage = 20s,
                     .eviction = 30s,
                     .worker_crash = 30s,
                     .worker_freeze = 60s,
                     .broken_peer = 120s,
                     .drain = 120s,
                     .driver_crash = 120s,
                     .typical_length = 3s}};
}

}  // namespace

double Weibull::mean_hours() const { return scale_hours * std::tgamma(1 + 1 / shape); }

std::vector<std::string_view> preset_names() {
  return {"microsoft", "skype", "overnet", "condor", "office", "storm"};
}

// The first four are fits to the Failure Trace Archive, as tabulated in the OpenDC simulator.
Scenario preset(std::string_view name) {
  if (name == "microsoft") return on_a_campus(Sessions{{0.55, 35.30}, {0.60, 9.34}});
  if (name == "skype") return {.availability = Sessions{{0.64, 10.86}, {0.63, 9.48}}};
  if (name == "overnet") return {.availability = Sessions{{0.85, 2.04}, {0.44, 2.98}}};
  if (name == "condor") return on_a_campus(Sessions{{0.45, 4.16}, {0.51, 0.74}});
  if (name == "office") return on_a_campus(Office{});
  if (name == "storm") return storm();
  fail_input("there is no preset \"{}\"; choose one of {}", printable(name), fmt::join(preset_names(), ", "));
}

}  // namespace warmgrid::sim
