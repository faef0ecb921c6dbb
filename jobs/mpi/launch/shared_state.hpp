// What the processes of one rank find in shared memory: a wrapper script, its tools, and the program.
#pragma once

#include <atomic>
#include <climits>

#include "jobs/mpi/core/endpoint/wire.hpp"

namespace warmgrid::mpi {

// Scripts and programs use the low numbers.
inline constexpr int hub_fd = 700;
inline constexpr int links_fd = 701;
inline constexpr int shared_state_fd = 702;
inline constexpr int library_fd = 703;

struct SharedState {
  Welcome welcome;
  std::int64_t monotonic_offset;  // of the rank's clock, from this PC's
  std::int32_t launcher;          // its process id
  std::uint64_t most_log_bytes;
  std::int64_t sent_at;  // the job's files, in nanoseconds of Unix time; only rank 0 knows
  std::array<char, PATH_MAX> log_folder;
  std::array<char, PATH_MAX> job_folder;

  std::atomic<std::uint64_t> time;  // Lamport's
  std::atomic<bool> has_joined;

  // The clock readings before MPI_Init. The `step` of each names its process and its place in the code.
  bool follows_early_clock;
  std::atomic<std::uint32_t> early_readings;
  std::array<Choice, choices_per_packet> early_clock;

  std::array<FileUse, 16384> file_uses;  // an open hash table

  struct ChildEnd {
    std::int64_t unix_nanos;
    std::uint64_t time;
  };
  std::atomic<std::uint32_t> children;
  std::array<ChildEnd, 1024> child_ends;

  // The logical time by which a program that the rank started could have changed a file, or 0.
  [[nodiscard]] std::uint64_t time_of_change(std::int64_t unix_nanos) const {
    for (const ChildEnd& end : child_ends) {
      if (end.unix_nanos >= unix_nanos) return end.time;
    }
    return 0;
  }

  [[nodiscard]] std::vector<FileUse> used_files() const {
    std::vector<FileUse> used;
    for (const FileUse& use : file_uses) {
      if (use.hash != 0) used.push_back(use);
    }
    return used;
  }
};

}  // namespace warmgrid::mpi
