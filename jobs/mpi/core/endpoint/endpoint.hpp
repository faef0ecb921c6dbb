// One copy of a rank, as the job's other members see it. docs/mpi-design.md has the protocol.
//
// The library in a rank is one shell of it, and the simulator another. What it gives the program depends only
// on the other ranks' messages and on the logged choices, and never on when frames arrive.
#pragma once

#include <utility>

#include "jobs/mpi/core/endpoint/inbox.hpp"
#include "jobs/mpi/core/endpoint/outbox.hpp"

namespace warmgrid::mpi {

// The sources from which a call could use a fragment.
struct Wanted {
  std::function<bool(int source)> includes;
  int only = -1;  // if there is just one
};

class Endpoint {
 public:
  Endpoint(Carrier& carrier, const Start& start, std::function<std::unique_ptr<LogStorage>()> open_log);

  void on_packet(std::string_view head, std::string_view body);
  void on_frame(Slot from, std::string_view frame);
  // Also when one link takes the place of another.
  void on_link(Slot slot, bool is_open);
  // Null for one that is unknown or gone.
  const Member* member(Slot slot);
  // Call it after any of the others. Returns when to call it again.
  Moment flush(Moment now);

  // It never waits. The caller should, while the log is full.
  void send(int destination, const Envelope& envelope, std::string_view bytes);
  [[nodiscard]] bool is_log_full() const { return space_.bytes > start_.log_bytes; }

  enum class Pull { ready, failed, pending, diverged };
  // Chooses the next fragment to take(). Only a poll fails. After `pending`, ask the same again.
  Pull pull(const Wanted& wanted, bool waits);
  Fragment take() { return inbox.take(std::exchange(chosen_, -1)); }

  // At MPI_Finalize. It must go on serving the others until it is released.
  void finalize(std::uint64_t waited_nanos);
  [[nodiscard]] bool is_released() const { return is_released_; }
  void leave();

  [[nodiscard]] const Start& start() const { return start_; }
  [[nodiscard]] bool has_backlog() const { return outbox_.has_backlog(); }

 private:
  void on_member(const Member& member);
  void report(std::uint32_t sync);
  void bound_log();
  void say_farewell();
  [[nodiscard]] std::uint16_t polls_to_fail();

  Start start_;
  LogSpace space_;
  Routes routes_;
  UnsafeChoices unsafe_{routes_, start_};
  Outbox outbox_{routes_, unsafe_, space_, start_.size};

 public:
  Inbox inbox{routes_, space_, start_};
  Chooser chooser{routes_.carrier, unsafe_, start_};

 private:
  int chosen_ = -1;
  std::uint16_t failing_polls_ = 0;  // in the latest proposal
  Moment last_poll_;
  std::chrono::nanoseconds poll_pause_{};
  Moment next_report_;
  std::optional<Farewell> farewell_;  // until it is said
  std::uint64_t peak_log_bytes_ = 0;
  bool forgets_ = false;
  std::uint64_t bytes_when_stuck_ = 0;
  std::optional<Moment> stuck_since_;
  bool is_released_ = false;
};

}  // namespace warmgrid::mpi
