// The collectives that only move data.
#include "jobs/mpi/rank/collective.hpp"

#include "jobs/mpi/preload/fortran_types.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

// A short message costs its sender less than a further hop costs its receiver.
constexpr std::uint64_t short_broadcast_bytes = 8 << 10;
constexpr int short_broadcast_radix = 16;

void barrier(Schedule& schedule) { plan_barrier(schedule, schedule.comm.everyone()); }

template <class Count, class>
void broadcast(Schedule& schedule, void* at, Count count, MPI_Datatype type, int root) {
  const Communicator& comm = schedule.comm;
  const Role role = role_in(comm, root);
  if (role == Role::none) return;
  const Buffer buffer(at, count, type);
  if (!comm.is_inter()) return plan_broadcast(schedule, comm.members, root, buffer);
  if (role == Role::root) return schedule.send(comm.remote[0], buffer);
  if (comm.rank == 0) schedule.receive(comm.remote[root], buffer);
  plan_broadcast(schedule, comm.members, 0, buffer);
}

// A gather, or its reverse. Each block crosses the root's line once whatever the route, so it goes straight.
void around_root(Schedule& schedule, bool gathers, int root, const Blocks& blocks, const void* own,
                 std::int64_t count, MPI_Datatype type) {
  const Communicator& comm = schedule.comm;
  const Role role = role_in(comm, root);
  if (role == Role::other)
    gathers ? schedule.send(comm.partners()[root], {own, count, type})
            : schedule.receive(comm.partners()[root], {own, count, type});
  for (int rank = 0; role == Role::root && rank < std::ssize(comm.partners()); ++rank) {
    if (comm.is_inter() || rank != root)
      gathers ? schedule.receive(comm.partners()[rank], blocks(rank))
              : schedule.send(comm.partners()[rank], blocks(rank));
    else if (own != MPI_IN_PLACE)
      gathers ? schedule.copy({own, count, type}, blocks(root))
              : schedule.copy(blocks(root), {own, count, type});
  }
}

// Everything is sent before anything is received, so `out` may be `in`. Each rank starts with another.
void exchange(Schedule& schedule, const Blocks& out, const Blocks& in) {
  const Communicator& comm = schedule.comm;
  const int size = static_cast<int>(comm.partners().size());
  for (int step = comm.is_inter() ? 0 : 1; step < size; ++step)
    schedule.send(comm.partners()[(comm.rank + step) % size], out((comm.rank + step) % size));
  if (!comm.is_inter()) schedule.copy(out(comm.rank), in(comm.rank));
  for (int step = comm.is_inter() ? 0 : 1; step < size; ++step) {
    const int from = ((comm.rank - step) % size + size) % size;
    schedule.receive(comm.partners()[from], in(from));
  }
}

void gather_to_all(Schedule& schedule, const void* out, std::int64_t count, MPI_Datatype type,
                   const Blocks& blocks) {
  if (schedule.comm.is_inter())
    return exchange(schedule, [&](int) { return Buffer(out, count, type); }, blocks);
  if (out != MPI_IN_PLACE) schedule.copy({out, count, type}, blocks(schedule.comm.rank));
  plan_allgather(schedule, schedule.comm.members, blocks);
}

template <class Count, class>
void gather(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
            Count in_count, MPI_Datatype in_type, int root) {
  around_root(schedule, true, root, even_blocks(in, in_count, in_type), out, out_count, out_type);
}

template <class Count, class Start>
void gatherv(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
             const Count* counts, const Start* starts, MPI_Datatype in_type, int root) {
  around_root(schedule, true, root, uneven_blocks(in, counts, starts, in_type), out, out_count, out_type);
}

template <class Count, class>
void scatter(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
             Count in_count, MPI_Datatype in_type, int root) {
  around_root(schedule, false, root, even_blocks(out, out_count, out_type), in, in_count, in_type);
}

template <class Count, class Start>
void scatterv(Schedule& schedule, const void* out, const Count* counts, const Start* starts,
              MPI_Datatype out_type, void* in, Count in_count, MPI_Datatype in_type, int root) {
  around_root(schedule, false, root, uneven_blocks(out, counts, starts, out_type), in, in_count, in_type);
}

template <class Count, class>
void allgather(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
               Count in_count, MPI_Datatype in_type) {
  gather_to_all(schedule, out, out_count, out_type, even_blocks(in, in_count, in_type));
}

template <class Count, class Start>
void allgatherv(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
                const Count* counts, const Start* starts, MPI_Datatype in_type) {
  gather_to_all(schedule, out, out_count, out_type, uneven_blocks(in, counts, starts, in_type));
}

template <class Count, class>
void alltoall(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
              Count in_count, MPI_Datatype in_type) {
  const Blocks into = even_blocks(in, in_count, in_type);
  exchange(schedule, out == MPI_IN_PLACE ? into : even_blocks(out, out_count, out_type), into);
}

template <class Count, class Start>
void alltoallv(Schedule& schedule, const void* out, const Count* out_counts, const Start* out_starts,
               MPI_Datatype out_type, void* in, const Count* in_counts, const Start* in_starts,
               MPI_Datatype in_type) {
  const Blocks into = uneven_blocks(in, in_counts, in_starts, in_type);
  exchange(schedule, out == MPI_IN_PLACE ? into : uneven_blocks(out, out_counts, out_starts, out_type), into);
}

template <class Count, class Offset>
void alltoallw(Schedule& schedule, const void* out, const Count* out_counts, const Offset* out_offsets,
               const MPI_Datatype* out_types, void* in, const Count* in_counts, const Offset* in_offsets,
               const MPI_Datatype* in_types) {
#ifdef OPEN_MPI
  std::array<std::vector<MPI_Datatype>, 2> converted_types;
  if (const FortranTypes& given = fortran_types(); given.received != nullptr) {
    for (int rank = 0; rank < std::ssize(schedule.comm.partners()); ++rank) {
      if (out != MPI_IN_PLACE) converted_types[0].push_back(REAL(Type_f2c)(given.sent[rank]));
      converted_types[1].push_back(REAL(Type_f2c)(given.received[rank]));
    }
    out_types = converted_types[0].data();
    in_types = converted_types[1].data();
  }
#endif
  const Blocks into = typed_blocks(in, in_counts, in_offsets, in_types);
  exchange(schedule, out == MPI_IN_PLACE ? into : typed_blocks(out, out_counts, out_offsets, out_types),
           into);
}

}  // namespace

Role role_in(const Communicator& comm, int root) {
  if (comm.is_inter() && (root == MPI_ROOT || root == MPI_PROC_NULL))
    return root == MPI_ROOT ? Role::root : Role::none;
  comm.check_rank(root, MPI_ERR_ROOT);
  return !comm.is_inter() && root == comm.rank ? Role::root : Role::other;
}

// By dissemination.
void plan_barrier(Schedule& schedule, const Group& group) {
  const int size = static_cast<int>(group.size());
  const int own = own_position_in(group);
  for (int distance = 1; distance < size; distance *= 2) {
    schedule.send(group[(own + distance) % size], {nullptr, 0, MPI_BYTE});
    schedule.receive(group[(own + size - distance) % size], {nullptr, 0, MPI_BYTE});
  }
}

// Down a k-nomial tree.
void plan_broadcast(Schedule& schedule, const Group& group, int root, const Buffer& buffer) {
  const int size = static_cast<int>(group.size());
  const int radix = buffer.bytes() <= short_broadcast_bytes ? short_broadcast_radix : 2;
  const int own = (own_position_in(group) + size - root) % size;
  int span = 1;  // of this rank's subtree
  while (span < size && own % (span * radix) == 0) span *= radix;
  if (own != 0) schedule.receive(group[(own - own % (span * radix) + root) % size], buffer);
  for (span /= radix; span > 0; span /= radix) {
    for (int child = own + span; child < std::min(own + span * radix, size); child += span)
      schedule.send(group[(child + root) % size], buffer);
  }
}

// By Bruck's algorithm, in which the number of blocks that a rank has doubles with each step.
void plan_allgather(Schedule& schedule, const Group& group, const Blocks& blocks) {
  const int size = static_cast<int>(group.size());
  const int own = own_position_in(group);
  for (int distance = 1; distance < size; distance *= 2) {
    const int count = std::min(distance, size - distance);
    for (int i = 0; i < count; ++i)
      schedule.send(group[(own + size - distance) % size], blocks((own + i) % size));
    for (int i = 0; i < count; ++i)
      schedule.receive(group[(own + distance) % size], blocks((own + distance + i) % size));
  }
}

void meet(const std::shared_ptr<Communicator>& comm) {
  Schedule schedule(comm);
  barrier(schedule);
  schedule.run();
}

BIND_FORMS(Barrier, Ibarrier, , barrier)
COLLECTIVE(Bcast, Ibcast, broadcast)
COLLECTIVE(Gather, Igather, gather)
COLLECTIVE(Gatherv, Igatherv, gatherv)
COLLECTIVE(Scatter, Iscatter, scatter)
COLLECTIVE(Scatterv, Iscatterv, scatterv)
COLLECTIVE(Allgather, Iallgather, allgather)
COLLECTIVE(Allgatherv, Iallgatherv, allgatherv)
COLLECTIVE(Alltoall, Ialltoall, alltoall)
COLLECTIVE(Alltoallv, Ialltoallv, alltoallv)
COLLECTIVE(Alltoallw, Ialltoallw, alltoallw)

}  // namespace warmgrid::mpi::WARMGRID_MPI
