// Moves bytes between the event loop and one running worker.
#pragma once

#include <deque>
#include <functional>

#include "peer/core/effects/interface.hpp"
#include "peer/sandbox/sandbox.hpp"
#include "protocol/link/loop.hpp"

namespace warmgrid::peer {

class Channel {
 public:
  // The last event is WorkerExited, after everything that the worker wrote.
  Channel(link::Loop& loop, WorkerId worker, std::shared_ptr<Child> child,
          std::function<void(const Event&)> emit);

  void write(action::WriteWorker order);
  void hold(bool held);
  void kill() { child_->kill(); }

 private:
  enum class Read { more, drained, closed };

  Read read_channel();
  Read read_stderr();
  void watch_channel();
  void watch_stderr();
  void write_queued();
  void on_exit();

  WorkerId worker_;
  std::shared_ptr<Child> child_;
  std::function<void(const Event&)> emit_;
  link::FdWatch channel_;
  link::FdWatch stderr_;
  link::FdWatch exit_;
  std::deque<action::WriteWorker> outgoing_;  // bounded by the tasks that the core accepts
  std::size_t written_ = 0;                   // of the first
  bool held_ = false;
  bool watching_ = false;
  bool ended_ = false;
};

}  // namespace warmgrid::peer
