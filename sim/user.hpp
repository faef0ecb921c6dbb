// A simulated user: keeps a dataset on the grid, runs rounds on it, and judges how they end.
#pragma once

#include "sim/outcome.hpp"
#include "sim/scenario.hpp"
#include "sim/world/world.hpp"

namespace warmgrid::sim {

class User {
 public:
  User(World& world, const Scenario& scenario, std::uint32_t number, Outcome& outcome);

  // `origin` is the time from which the outcome counts. Call it again after a crash.
  void start(Time origin);
  void crash(bool silently);
  void stop_asking() { asking_ = false; }

  [[nodiscard]] DriverHost& host() const { return host_; }
  [[nodiscard]] const std::vector<BlobRef>& shards() const { return shards_; }
  [[nodiscard]] bool was_resident() const { return was_resident_; }
  [[nodiscard]] bool has_open_rounds() const { return open_rounds_ > 0; }
  // Empty if it waits for nothing.
  [[nodiscard]] std::string awaited() const;

 private:
  struct Held {
    Handle handle;
    std::size_t rounds = 0;
    RequestNumber state{};
    std::uint64_t updates = 0;
  };

  void put();
  void on_put(Handle handle);
  void open_state();
  void close(const Held& data);
  void tick();
  RoundSpec next_round();
  void judge(const Handle& data, const RoundSpec& spec, const RoundReport& report);

  World& world_;
  const Work& work_;
  Outcome& outcome_;
  DriverHost& host_;
  Random random_;
  Time origin_;
  std::vector<BlobRef> shards_;  // of the latest version, which may still be on its way
  std::vector<BlobRef> watched_;
  std::shared_ptr<Held> data_;
  std::map<VersionId, std::uint64_t> answered_updates_;
  bool putting_ = false;
  bool asking_ = true;
  bool was_resident_ = false;
  std::size_t open_rounds_ = 0;
};

}  // namespace warmgrid::sim
