// Reads what mpirun, mpiexec and poe are given, with one dash or two.
#pragma once

#include <span>

#include "client/jobs/slurm_options.hpp"

namespace warmgrid::jobs {

struct MpirunFlags {
  std::uint32_t ranks = 0;
  std::uint32_t per_node = 0;
  std::vector<std::string> variables;
  std::vector<Flag> own;  // warmgrid's
  std::vector<std::string> command;
};
MpirunFlags read_mpirun_flags(std::span<const std::string> words);

}  // namespace warmgrid::jobs
