// Reads flags as Slurm's commands do: short ones may be joined, and long ones cut short.
#pragma once

#include <span>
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

// From 0 to `most`. `what` starts the message of the input Error.
std::uint64_t whole_number(std::string_view text, std::uint64_t most, std::string_view what);
std::vector<std::string> split(std::string_view text, char divider);

// What mpirun, mpiexec and poe are given, with one dash or two.
struct MpirunFlags {
  std::uint32_t ranks = 0;
  std::uint32_t per_node = 0;
  std::vector<std::string> variables;
  std::vector<Flag> own;  // warmgrid's
  std::vector<std::string> command;
};
MpirunFlags read_mpirun_flags(std::span<const std::string> words);

}  // namespace warmgrid::jobs
