// Prepares the process of one rank, on a peer or beside `warmgrid mpirun`.
#pragma once

#include <memory>

#include "base/os/process.hpp"
#include "jobs/mpi/launch/shared_state.hpp"

namespace warmgrid::mpi {

std::int64_t monotonic_nanos();

class RankLaunch {
 public:
  struct Places {
    std::string library;
    std::string job_folder;
    std::string log_folder;
  };
  RankLaunch(const Welcome& welcome, std::string_view early_clock, const Places& places);

  // Starts it with the library, and with `links` as the socket on which links arrive.
  [[nodiscard]] std::unique_ptr<Spawned> start(Command command, int links);
  [[nodiscard]] int channel() const { return channel_.get(); }
  [[nodiscard]] SharedState& state() const { return *state_; }

 private:
  std::string library_;
  Fd memory_;
  std::unique_ptr<SharedState, void (*)(SharedState*)> state_;
  Fd channel_;
};

}  // namespace warmgrid::mpi
