// A simulated user of `mpirun --resilient`: the real hub and rank 0, and checks of what the workers print and
// hand in.
#pragma once

#include "sim/world/world.hpp"

namespace warmgrid::sim {

class MpiSubmitter : mpi::FileSink {
 public:
  // It runs one job after another, with a step about every `period`.
  MpiSubmitter(World& world, std::uint64_t seed, Duration period);
  void stop_asking() { asking_ = false; }
  [[nodiscard]] bool is_busy() const { return host_.is_running(); }

 private:
  void add(mpi::Slot slot, std::string_view head, std::string_view) override;
  void accept(mpi::Slot slot, Origin origin) override;
  void discard(mpi::Slot slot) override { files_.erase(slot); }
  Report deliver() override { return {}; }

  void submit();
  void begin(JobId job);
  void on_printed(int fd, const std::string& text);
  Time flush();
  void end(const std::string& problem);

  World& world_;
  DriverHost& host_;
  Random random_;
  Duration period_;
  bool asking_ = true;
  int ranks_ = 0;
  std::int64_t lines_ = 0;
  std::multiset<mpi::Slot> files_;
  int files_accepted_ = 0;
  std::shared_ptr<RankModel> first_rank_;
  std::optional<mpi::Hub> hub_;
};

}  // namespace warmgrid::sim
