// What a rank has sent. It logs each message, and gives every copy of the receiver all of them, in order.
#pragma once

#include <set>

#include "jobs/mpi/core/endpoint/choices.hpp"
#include "jobs/mpi/core/endpoint/log.hpp"

namespace warmgrid::mpi {

class Outbox {
 public:
  Outbox(Routes& routes, UnsafeChoices& choices, LogSpace& space, int ranks);

  // `bytes` is the message from the envelope's offset on: all the rest, or a number of whole fragments.
  void send(int destination, Envelope envelope, std::string_view bytes);
  void on_ack(Route& route, const Ack& ack);
  // It is new, or what was on its way may be lost.
  void start_over(Route& route);
  void flush();
  [[nodiscard]] bool has_backlog() const { return !behind_.empty(); }

  // Whether some copy of each rank has acknowledged everything. Asks those that have not.
  bool probe();
  // A rank that has had more than this copy has sent, or -1.
  [[nodiscard]] int overtaken_by() const;
  // Forgets what all have had. With `strictly`, it gives up on shadows that lag.
  void trim(bool strictly);

  std::vector<Traffic> traffic;

 private:
  void offer(int destination, const FragmentHead& head, std::string_view body);
  void emit(Route& route, FragmentHead head, std::string_view body);
  void drop(Route& route);

  Routes& routes_;
  UnsafeChoices& choices_;
  std::vector<Log> logs_;
  std::set<Slot> behind_;
  std::string read_;
};

}  // namespace warmgrid::mpi
