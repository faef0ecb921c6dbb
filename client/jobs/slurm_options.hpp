// Reads flags as Slurm's commands do: short ones may be joined, and long ones cut short.
#pragma once

#include <string>
#include <vector>

namespace warmgrid::jobs {

struct Flag {
  std::string name;  // the long one
  std::string value;
};

// Each word of `table` is a long name, then "/x" if it has a letter, then "=" if it needs a value or "?" if
// it may have one. Takes the flags from the front of `words`; with `anywhere`, from all of it. Throws an
// input Error.
std::vector<Flag> take_flags(std::vector<std::string>& words, std::string_view table, bool anywhere = false);

// Those of sbatch and srun.
extern const std::string_view sbatch_flags;
extern const std::string_view srun_flags;

}  // namespace warmgrid::jobs
