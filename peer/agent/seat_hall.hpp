// Carries out what the core asks for seats: their files, their processes and their packets.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "peer/agent/file_cache.hpp"
#include "peer/agent/warden.hpp"
#include "peer/agent/workshop.hpp"
#include "protocol/link/loop.hpp"
#include "protocol/transfer/client.hpp"
#include "storage/blob_keeper.hpp"

namespace warmgrid::peer {

// Each seat has a thread, which lays out its files, starts its process and at last clears both away.
class SeatHall {
 public:
  struct Parts {
    link::Loop& loop;
    const LinkKeyPair& keys;
    storage::BlobKeeper& shards;
    transfer::Throttle& throttle;
    Warden& warden;
    std::function<void(Event)> emit;  // on the loop
  };

  SeatHall(const std::filesystem::path& folder, Parts parts);
  ~SeatHall();

  void set_origin(const link::Endpoint& origin);
  void set_disk(std::uint64_t bytes) { cache_.set_budget(bytes); }

  void start(action::StartSeat& start, const Confinement& terms);
  void act(action::WriteSeat& write);
  void act(action::HoldSeat& hold);
  void act(action::ClearSeat& clear);

 private:
  struct Seat;

  void tend(WorkerId id, const pb::JobGrant& grant, const Confinement& terms, const std::stop_token& stop);
  SharedBlob fetch(const BlobRef& blob, const std::stop_token& stop);
  void on_started(WorkerId id, const std::shared_ptr<Child>& child);

  std::filesystem::path folder_;
  Parts the_;
  FileCache cache_;
  std::optional<link::Endpoint> origin_;
  std::optional<transfer::Client> transfers_;  // from the first job on; it waits out any outage
  TaskThread helper_;
  link::Timer trim_timer_;
  std::map<WorkerId, std::unique_ptr<Seat>> seats_;
};

}  // namespace warmgrid::peer
