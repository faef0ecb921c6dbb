// A tool's side of running tasks on the job's nodes: their input and output, their MPI start-up, and their
// end.
#pragma once

#include "client/jobs/runner/link.hpp"
#include "client/jobs/runner/seat.hpp"

namespace warmgrid::jobs {

struct Step {
  Words command;
  std::vector<std::uint32_t> nodes;  // each task's
  Words variables;
  std::string folder = std::filesystem::current_path();
  bool label = false;
  bool ends_together = false;                    // when one fails, as MPI's always do
  std::optional<std::uint32_t> only_reader = 0;  // with none, every task gets input
  std::string output;                            // Slurm's patterns; empty: ours
  std::string error;
  std::string input;
  bool append = false;
};

Link reach_runner();

// Returns the highest status, or that of the task that brought the others down.
int run_step(const Seat& seat, const Step& step, const std::string& tool);

}  // namespace warmgrid::jobs
