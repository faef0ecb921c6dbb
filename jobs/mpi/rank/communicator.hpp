// Communicators and groups, as this library knows them.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "jobs/mpi/rank/interception.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

using Group = std::vector<int>;  // ranks of MPI_COMM_WORLD

// MPI_UNDEFINED if it is not there.
int position_in(const Group& group, int world_rank);
int own_position_in(const Group& group);

struct Cartesian {
  std::vector<int> sizes;
  std::vector<int> periodic;
};
struct Graph {
  std::vector<int> index;
  std::vector<int> edges;
};
struct Adjacency {
  std::vector<int> sources, source_weights;
  std::vector<int> destinations, destination_weights;
  bool weighted = false;
};
using Topology = std::variant<std::monostate, Cartesian, Graph, Adjacency>;

struct Communicator {
  Group members;
  int rank = 0;
  std::uint64_t context = 0;  // of the program's messages
  Topology topology = {};
  Group remote = {};  // of an intercommunicator
  std::uint64_t collective_calls = 0;

  // Each collective call has one of its own, and so has each communicator that it makes. They are 64-bit
  // hashes, so that the ranks need not agree on one that is unused.
  std::uint64_t next_context() { return mixed(context, ++collective_calls); }

  [[nodiscard]] int size() const { return static_cast<int>(members.size()); }
  [[nodiscard]] bool is_inter() const { return !remote.empty(); }
  // Those whom the ranks in its calls name.
  [[nodiscard]] const Group& partners() const { return is_inter() ? remote : members; }
  // In an order that both groups share.
  [[nodiscard]] Group everyone() const {
    const bool is_first = !is_inter() || members[0] < remote[0];
    Group all = is_first ? members : remote;
    all.insert(all.end(), (is_first ? remote : members).begin(), (is_first ? remote : members).end());
    return all;
  }
  void check_rank(int other, int code = MPI_ERR_RANK) const {
    require(other >= 0 && other < std::ssize(partners()), code, "a rank is outside the communicator");
  }
  void require_intra() const {
    require(!is_inter(), MPI_ERR_COMM, "the call is not for an intercommunicator");
  }
};

// Collective over `parent`. Those who give the same colour get one communicator, in the order of their keys.
MPI_Comm split(MPI_Comm parent, int colour, int key, Topology topology = {});

}  // namespace warmgrid::mpi::WARMGRID_MPI
