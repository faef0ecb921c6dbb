// The patterns that collective calls are made of.
#pragma once

#include "jobs/mpi/rank/schedule.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

// Each rank's part of a buffer.
using Blocks = std::function<Buffer(int rank)>;

inline Blocks even_blocks(const void* at, std::int64_t count, MPI_Datatype type) {
  return [=](int rank) { return Buffer(at, count, type).part(rank * count, count); };
}

template <class Count, class Start>
Blocks uneven_blocks(const void* at, const Count* counts, const Start* starts, MPI_Datatype type) {
  return [=](int rank) { return Buffer(at, counts[rank], type).part(starts[rank], counts[rank]); };
}

template <class Count, class Offset>
Blocks typed_blocks(const void* at, const Count* counts, const Offset* offsets, const MPI_Datatype* types) {
  return [=](int rank) {
    return Buffer(static_cast<const char*>(at) + offsets[rank], counts[rank], types[rank]);
  };
}

// These three involve the ranks of `group` alone.
void plan_barrier(Schedule& schedule, const Group& group);
void plan_broadcast(Schedule& schedule, const Group& group, int root, const Buffer& buffer);
// This rank's own block is in place.
void plan_allgather(Schedule& schedule, const Group& group, const Blocks& blocks);

// Blocking, and over both groups of an intercommunicator.
void meet(const std::shared_ptr<Communicator>& comm);
// The items are in the order of everyone().
template <class Item>
std::vector<Item> gathered(const std::shared_ptr<Communicator>& comm, const Item& own) {
  const Group group = comm->everyone();
  std::vector<Item> items(group.size(), own);
  Schedule schedule(comm);
  plan_allgather(schedule, group, even_blocks(items.data(), sizeof(Item), MPI_BYTE));
  schedule.run();
  return items;
}

// Checks the root of a call. Between two groups, the others in the root's group have no part.
enum class Role { root, other, none };
Role role_in(const Communicator& comm, int root);

}  // namespace warmgrid::mpi::WARMGRID_MPI
