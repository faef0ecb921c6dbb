// All that the bindings know between MPI_Init and MPI_Finalize.
#pragma once

#include "jobs/mpi/rank/communicator.hpp"
#include "jobs/mpi/rank/handles.hpp"
#include "jobs/mpi/rank/matcher.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

struct Request {
  MPI_Comm handle = MPI_COMM_WORLD;
  std::shared_ptr<const Communicator> comm = nullptr;
  std::shared_ptr<Receive> awaited = nullptr;  // none if it is done from the start
  bool receives = false;
  bool active = true;
  std::function<Request()> start = nullptr;  // of a persistent one
  std::uint64_t file_bytes = 0;              // that it has read or written

  [[nodiscard]] bool is_done() const { return !awaited || awaited->done; }
  // Of one that is done. Returns its mistake, if any.
  const Mistake* describe(MPI_Status* status) const;
  // Waits, and throws its mistake.
  void finish(MPI_Status* status) const;
};

struct Probed {
  MPI_Comm handle;
  std::shared_ptr<const Communicator> comm;
  std::shared_ptr<Message> message;
};

struct Rank {
  Rank();

  Line& line = *Line::current();
  Matcher matcher{line};
  // The handle of each is that of a real communicator of one process, which keeps its attributes.
  Handles<MPI_Comm, std::shared_ptr<Communicator>> communicators{nullptr, MPI_ERR_COMM,
                                                                 "the communicator is null or freed"};
  Handles<MPI_Group, Group> groups;
  Handles<MPI_Request, Request> requests;
  Handles<MPI_Request, Probed> probed;                   // a message's handle is a request's, converted
  std::map<std::uint64_t, std::uint64_t> groups_formed;  // how often, by the hash of the call
};

Rank& the_rank();

inline const Communicator& communicator(MPI_Comm handle) { return *the_rank().communicators.at(handle); }
MPI_Group add_group(Group group);
inline MPI_Request add_persistent(std::function<Request()> start) {
  return the_rank().requests.add({.active = false, .start = std::move(start)});
}

void set_status(MPI_Status* status, int source, int tag, std::uint64_t bytes, bool cancelled = false);

}  // namespace warmgrid::mpi::WARMGRID_MPI
