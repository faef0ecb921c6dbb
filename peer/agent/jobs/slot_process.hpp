// Joins the event loop to the process of one slot: its packets, what it prints, and its end.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "peer/core/effects/interface.hpp"
#include "peer/sandbox/sandbox.hpp"
#include "protocol/transfer/conduit.hpp"

namespace warmgrid::peer {

event::SlotNews unfit(WorkerId id, const std::string& cause);

class SlotProcess {
 public:
  SlotProcess(link::Loop& loop, WorkerId id, std::shared_ptr<Child> child, transfer::Client& transfers,
              TaskThread& hasher, std::function<void(Event)> emit);

  void write(SlotNumber from, pb::Packet packet) { conduit_.write(from, std::move(packet)); }
  void hold(bool held);
  [[nodiscard]] const Fd& link_port() const { return child_->link_port(); }

 private:
  struct Pipe {
    int fd;
    pb::Packet::Kind kind;
    link::FdWatch watch;
    bool watching = false;
    bool closed = false;
  };

  bool read(Pipe& pipe);
  void listen(Pipe& pipe);
  void on_exit();

  std::shared_ptr<Child> child_;
  std::array<Pipe, 2> pipes_;
  link::FdWatch exit_;
  transfer::Conduit conduit_;
  bool held_ = false;
};

}  // namespace warmgrid::peer
