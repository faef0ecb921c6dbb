// One rank's part in a collective call: sends, receives and local steps, in order. A blocking call runs it at
// once, a non-blocking one as messages come, and a persistent one again and again.
#pragma once

#include "jobs/mpi/rank/rank.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

class Schedule {
 public:
  // Every rank of the communicator must make one, in the same order.
  explicit Schedule(MPI_Comm given) : Schedule(the_rank().communicators.at(given)) { handle = given; }
  explicit Schedule(std::shared_ptr<Communicator> among)
      : comm(*among), among_(std::move(among)), context_(comm.next_context()) {}

  // These name ranks of MPI_COMM_WORLD. A send never waits.
  void send(int to, Buffer buffer, int tag = 0) {
    steps_.push_back({Step::send, to, tag, std::move(buffer)});
  }
  void receive(int from, Buffer buffer, int tag = 0) {
    steps_.push_back({Step::receive, from, tag, std::move(buffer)});
  }
  void then(std::function<void()> work) { steps_.push_back({.kind = Step::work, .local = std::move(work)}); }
  void copy(const Buffer& from, const Buffer& to) {
    then([from, to] { from.copy_to(to); });
  }

  // Throws its mistake.
  void run();
  static Request start(const std::shared_ptr<Schedule>& schedule);

  Communicator& comm;
  MPI_Comm handle = MPI_COMM_WORLD;

 private:
  struct Step {
    enum Kind { send, receive, work } kind;
    int other = 0;
    int tag = 0;
    std::optional<Buffer> buffer = std::nullopt;
    std::function<void()> local = nullptr;
  };

  // Returns what it must wait for, or null at its end.
  std::shared_ptr<Receive> advance(std::size_t& next) const;
  static void go_on(const std::shared_ptr<Schedule>& schedule, std::size_t next,
                    const std::shared_ptr<Receive>& end);

  std::shared_ptr<Communicator> among_;
  std::uint64_t context_;
  std::vector<Step> steps_;
};

// The three forms of a collective call. `plan` takes its arguments up to the communicator.
template <auto plan>
struct Forms;
template <class... Arguments, void (*plan)(Schedule&, Arguments...)>
struct Forms<plan> {
  static std::shared_ptr<Schedule> planned(Arguments... arguments, MPI_Comm comm) {
    auto schedule = std::make_shared<Schedule>(comm);
    plan(*schedule, arguments...);
    return schedule;
  }
  static int blocking(Arguments... arguments, MPI_Comm comm) {
    return guarded(comm, [&] { planned(arguments..., comm)->run(); });
  }
  static int immediate(Arguments... arguments, MPI_Comm comm, MPI_Request* request) {
    return guarded(comm,
                   [&] { *request = the_rank().requests.add(Schedule::start(planned(arguments..., comm))); });
  }
  static int persistent(Arguments... arguments, MPI_Comm comm, MPI_Info, MPI_Request* request) {
    return guarded(comm, [&] {
      *request = add_persistent(std::bind_front(Schedule::start, planned(arguments..., comm)));
    });
  }
};

#define BIND_FORMS(name, immediate_name, suffix, ...)         \
  BIND(name##suffix, Forms<__VA_ARGS__>::blocking)            \
  BIND(immediate_name##suffix, Forms<__VA_ARGS__>::immediate) \
  BIND(name##_init##suffix, Forms<__VA_ARGS__>::persistent)
// `plan` is a template of the types of counts and of displacements.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define COLLECTIVE(name, immediate_name, plan)       \
  BIND_FORMS(name, immediate_name, , plan<int, int>) \
  BIND_FORMS(name, immediate_name, _c, plan<MPI_Count, MPI_Aint>)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace warmgrid::mpi::WARMGRID_MPI
