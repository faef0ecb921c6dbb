// Cartesian and graph topologies, and the collectives among neighbours. Ranks are never reordered.
#include <algorithm>
#include <ranges>

#include "jobs/mpi/rank/collective.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

using Numbers = std::vector<int>;

template <class Shape>
const Shape& shape_of(MPI_Comm comm) {
  const Shape* shape = std::get_if<Shape>(&communicator(comm).topology);
  require(shape != nullptr, MPI_ERR_TOPOLOGY, "the communicator has no topology of this kind");
  return *shape;
}

void hand_over(std::span<const int> numbers, int room, int* into) {
  std::copy_n(numbers.begin(), std::min<int>(room, std::ssize(numbers)), into);
}

int rank_among_first(MPI_Comm comm, std::int64_t count) {
  require(count <= communicator(comm).size(), MPI_ERR_ARG, "the topology is larger than the communicator");
  return communicator(comm).rank < count ? communicator(comm).rank : MPI_UNDEFINED;
}

int rank_in_grid(MPI_Comm comm, int dimensions, const int* sizes) {
  require(dimensions >= 0, MPI_ERR_DIMS, "the number of dimensions is negative");
  std::int64_t cells = 1;
  for (const int size : std::span(sizes, dimensions)) {
    require(size > 0, MPI_ERR_DIMS, "a dimension is empty");
    cells = std::min<std::int64_t>(cells * size, most_ranks + 1);
  }
  return rank_among_first(comm, cells);
}

Numbers coordinates_of(const Cartesian& grid, int rank) {
  Numbers place(grid.sizes.size());
  for (std::size_t axis = place.size(); axis-- > 0; rank /= grid.sizes[axis])
    place[axis] = rank % grid.sizes[axis];
  return place;
}

// MPI_PROC_NULL beyond an edge.
int rank_at(const Cartesian& grid, const int* place) {
  int rank = 0;
  for (std::size_t axis = 0; axis < grid.sizes.size(); ++axis) {
    const int size = grid.sizes[axis];
    if (grid.periodic[axis] == 0 && (place[axis] < 0 || place[axis] >= size)) return MPI_PROC_NULL;
    rank = rank * size + (place[axis] % size + size) % size;
  }
  return rank;
}

int shifted(MPI_Comm comm, int axis, int steps) {
  const auto& grid = shape_of<Cartesian>(comm);
  require(axis >= 0 && axis < std::ssize(grid.sizes), MPI_ERR_ARG, "there is no such dimension");
  Numbers place = coordinates_of(grid, communicator(comm).rank);
  place[axis] += steps;
  return rank_at(grid, place.data());
}

Numbers neighbours_in_graph(MPI_Comm comm, int rank) {
  const auto& graph = shape_of<Graph>(comm);
  communicator(comm).check_rank(rank);
  return {graph.edges.begin() + (rank == 0 ? 0 : graph.index[rank - 1]),
          graph.edges.begin() + graph.index[rank]};
}

void exchange_with_neighbours(Schedule& step, const Blocks& out, const Blocks& in) {
  const MPI_Comm comm = step.handle;
  const auto* grid = std::get_if<Cartesian>(&step.comm.topology);
  Adjacency around;
  if (grid != nullptr) {
    for (int side = 0; side < 2 * std::ssize(grid->sizes); ++side)
      around.sources.push_back(shifted(comm, side / 2, side % 2 == 0 ? -1 : 1));
    around.destinations = around.sources;
  } else if (std::holds_alternative<Graph>(step.comm.topology)) {
    around.destinations = around.sources = neighbours_in_graph(comm, step.comm.rank);
  } else {
    around = shape_of<Adjacency>(comm);
  }
  // In a ring of one or two, both neighbours are one rank, and the tag tells the sides apart.
  for (int i = 0; i < std::ssize(around.destinations); ++i) {
    if (around.destinations[i] != MPI_PROC_NULL)
      step.send(step.comm.members[around.destinations[i]], out(i), grid != nullptr ? i : 0);
  }
  for (int i = 0; i < std::ssize(around.sources); ++i) {
    if (around.sources[i] != MPI_PROC_NULL)
      step.receive(step.comm.members[around.sources[i]], in(i), grid != nullptr ? i ^ 1 : 0);
  }
}

Numbers checked_ranks(MPI_Comm comm, const int* ranks, int count) {
  require(count >= 0, MPI_ERR_ARG, "a count is negative");
  for (const int rank : std::span(ranks, count)) communicator(comm).check_rank(rank);
  return {ranks, ranks + count};
}

bool is_unweighted(const int* weights) {
#ifdef MPICH_VERSION
  return weights == *static_cast<int* const*>(real_variable("MPI_UNWEIGHTED"));
#else
  return weights == MPI_UNWEIGHTED;
#endif
}

template <class Count, class>
void neighbour_allgather(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type,
                         void* in, Count in_count, MPI_Datatype in_type) {
  exchange_with_neighbours(
      schedule, [&](int) { return Buffer(out, out_count, out_type); }, even_blocks(in, in_count, in_type));
}

template <class Count, class Start>
void neighbour_allgatherv(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type,
                          void* in, const Count* counts, const Start* starts, MPI_Datatype in_type) {
  exchange_with_neighbours(
      schedule, [&](int) { return Buffer(out, out_count, out_type); },
      uneven_blocks(in, counts, starts, in_type));
}

template <class Count, class>
void neighbour_alltoall(Schedule& schedule, const void* out, Count out_count, MPI_Datatype out_type, void* in,
                        Count in_count, MPI_Datatype in_type) {
  exchange_with_neighbours(schedule, even_blocks(out, out_count, out_type),
                           even_blocks(in, in_count, in_type));
}

template <class Count, class Start>
void neighbour_alltoallv(Schedule& schedule, const void* out, const Count* out_counts,
                         const Start* out_starts, MPI_Datatype out_type, void* in, const Count* in_counts,
                         const Start* in_starts, MPI_Datatype in_type) {
  exchange_with_neighbours(schedule, uneven_blocks(out, out_counts, out_starts, out_type),
                           uneven_blocks(in, in_counts, in_starts, in_type));
}

template <class Count, class>
void neighbour_alltoallw(Schedule& schedule, const void* out, const Count* out_counts,
                         const MPI_Aint* out_offsets, const MPI_Datatype* out_types, void* in,
                         const Count* in_counts, const MPI_Aint* in_offsets, const MPI_Datatype* in_types) {
  exchange_with_neighbours(schedule, typed_blocks(out, out_counts, out_offsets, out_types),
                           typed_blocks(in, in_counts, in_offsets, in_types));
}

struct Edge {
  int from;
  int to;
  int weight;
};

// Every rank learns every edge, and keeps its own.
Adjacency own_edges(MPI_Comm comm, const std::vector<Edge>& given) {
  const std::vector<std::int64_t> counts =
      gathered(the_rank().communicators.at(comm), std::int64_t{std::ssize(given)});
  Schedule schedule(comm);
  std::vector<std::vector<Edge>> all(counts.begin(), counts.end());
  all[schedule.comm.rank] = given;
  plan_allgather(schedule, schedule.comm.members,
                 [&](int rank) { return Buffer::of(all[rank].data(), all[rank].size()); });
  schedule.run();
  Adjacency around;
  for (const Edge& edge : all | std::views::join) {
    for (const int end : {edge.from, edge.to}) schedule.comm.check_rank(end);
    if (edge.to == schedule.comm.rank)
      around.sources.push_back(edge.from), around.source_weights.push_back(edge.weight);
    if (edge.from == schedule.comm.rank)
      around.destinations.push_back(edge.to), around.destination_weights.push_back(edge.weight);
  }
  return around;
}

}  // namespace

TAKE_OVER(Topo_test, MPI_Comm comm, int* kind) {
  return guarded(comm, [&] {
    *kind = std::array<int, 4>{MPI_UNDEFINED, MPI_CART, MPI_GRAPH, MPI_DIST_GRAPH}.at(
        communicator(comm).topology.index());
  });
}

TAKE_OVER(Cart_create, MPI_Comm comm, int dimensions, const int sizes[], const int periodic[], int,
          MPI_Comm* made) {
  return guarded(comm, [&] {
    const int colour = rank_in_grid(comm, dimensions, sizes) == MPI_UNDEFINED ? MPI_UNDEFINED : 0;
    *made = split(comm, colour, 0, Cartesian{{sizes, sizes + dimensions}, {periodic, periodic + dimensions}});
  });
}

TAKE_OVER(Cart_map, MPI_Comm comm, int dimensions, const int sizes[], const int[], int* rank) {
  return guarded(comm, [&] { *rank = rank_in_grid(comm, dimensions, sizes); });
}

TAKE_OVER(Cartdim_get, MPI_Comm comm, int* dimensions) {
  return guarded(comm, [&] { *dimensions = static_cast<int>(shape_of<Cartesian>(comm).sizes.size()); });
}

TAKE_OVER(Cart_get, MPI_Comm comm, int room, int sizes[], int periodic[], int place[]) {
  return guarded(comm, [&] {
    const auto& grid = shape_of<Cartesian>(comm);
    hand_over(grid.sizes, room, sizes);
    hand_over(grid.periodic, room, periodic);
    hand_over(coordinates_of(grid, communicator(comm).rank), room, place);
  });
}

TAKE_OVER(Cart_coords, MPI_Comm comm, int rank, int room, int place[]) {
  return guarded(comm, [&] {
    communicator(comm).check_rank(rank);
    hand_over(coordinates_of(shape_of<Cartesian>(comm), rank), room, place);
  });
}

TAKE_OVER(Cart_rank, MPI_Comm comm, const int place[], int* rank) {
  return guarded(comm, [&] {
    *rank = rank_at(shape_of<Cartesian>(comm), place);
    require(*rank != MPI_PROC_NULL, MPI_ERR_ARG, "a coordinate is outside the grid");
  });
}

TAKE_OVER(Cart_shift, MPI_Comm comm, int axis, int steps, int* source, int* destination) {
  return guarded(comm, [&] {
    *source = shifted(comm, axis, -steps);
    *destination = shifted(comm, axis, steps);
  });
}

TAKE_OVER(Cart_sub, MPI_Comm comm, const int kept[], MPI_Comm* made) {
  return guarded(comm, [&] {
    const auto& grid = shape_of<Cartesian>(comm);
    Numbers corner = coordinates_of(grid, communicator(comm).rank);
    Cartesian part;
    for (std::size_t axis = 0; axis < corner.size(); ++axis) {
      if (kept[axis] == 0) continue;
      corner[axis] = 0;
      part.sizes.push_back(grid.sizes[axis]);
      part.periodic.push_back(grid.periodic[axis]);
    }
    *made = split(comm, rank_at(grid, corner.data()), 0, part);
  });
}

TAKE_OVER(Graph_create, MPI_Comm comm, int nodes, const int index[], const int edges[], int, MPI_Comm* made) {
  return guarded(comm, [&] {
    require(nodes >= 0 && std::is_sorted(index, index + nodes) && (nodes == 0 || index[0] >= 0), MPI_ERR_ARG,
            "the index of the graph falls");
    const Graph graph{{index, index + nodes}, checked_ranks(comm, edges, nodes == 0 ? 0 : index[nodes - 1])};
    *made = split(comm, rank_among_first(comm, nodes) == MPI_UNDEFINED ? MPI_UNDEFINED : 0, 0, graph);
  });
}

TAKE_OVER(Graph_map, MPI_Comm comm, int nodes, const int[], const int[], int* rank) {
  return guarded(comm, [&] { *rank = rank_among_first(comm, nodes); });
}

TAKE_OVER(Graphdims_get, MPI_Comm comm, int* nodes, int* edges) {
  return guarded(comm, [&] {
    *nodes = static_cast<int>(shape_of<Graph>(comm).index.size());
    *edges = static_cast<int>(shape_of<Graph>(comm).edges.size());
  });
}

TAKE_OVER(Graph_get, MPI_Comm comm, int index_room, int edge_room, int index[], int edges[]) {
  return guarded(comm, [&] {
    hand_over(shape_of<Graph>(comm).index, index_room, index);
    hand_over(shape_of<Graph>(comm).edges, edge_room, edges);
  });
}

TAKE_OVER(Graph_neighbors_count, MPI_Comm comm, int rank, int* count) {
  return guarded(comm, [&] { *count = static_cast<int>(neighbours_in_graph(comm, rank).size()); });
}

TAKE_OVER(Graph_neighbors, MPI_Comm comm, int rank, int room, int neighbours[]) {
  return guarded(comm, [&] { hand_over(neighbours_in_graph(comm, rank), room, neighbours); });
}

TAKE_OVER(Dist_graph_create_adjacent, MPI_Comm comm, int in_count, const int sources[],
          const int in_weights[], int out_count, const int destinations[], const int out_weights[], MPI_Info,
          int, MPI_Comm* made) {
  return guarded(comm, [&] {
    Adjacency around{.sources = checked_ranks(comm, sources, in_count),
                     .destinations = checked_ranks(comm, destinations, out_count),
                     .weighted = !is_unweighted(in_weights)};
    if (around.weighted) {
      around.source_weights.assign(in_weights, in_weights + in_count);
      around.destination_weights.assign(out_weights, out_weights + out_count);
    }
    *made = split(comm, 0, 0, around);
  });
}

TAKE_OVER(Dist_graph_create, MPI_Comm comm, int count, const int sources[], const int degrees[],
          const int destinations[], const int weights[], MPI_Info, int, MPI_Comm* made) {
  return guarded(comm, [&] {
    std::vector<Edge> edges;
    for (int node = 0; node < count; ++node) {
      for (int i = 0; i < degrees[node]; ++i)
        edges.push_back(
            {sources[node], destinations[edges.size()], is_unweighted(weights) ? 1 : weights[edges.size()]});
    }
    Adjacency around = own_edges(comm, edges);
    around.weighted = !is_unweighted(weights);
    *made = split(comm, 0, 0, around);
  });
}

TAKE_OVER(Dist_graph_neighbors_count, MPI_Comm comm, int* in_count, int* out_count, int* weighted) {
  return guarded(comm, [&] {
    const auto& around = shape_of<Adjacency>(comm);
    *in_count = static_cast<int>(around.sources.size());
    *out_count = static_cast<int>(around.destinations.size());
    *weighted = around.weighted;
  });
}

TAKE_OVER(Dist_graph_neighbors, MPI_Comm comm, int in_room, int sources[], int in_weights[], int out_room,
          int destinations[], int out_weights[]) {
  return guarded(comm, [&] {
    const auto& around = shape_of<Adjacency>(comm);
    hand_over(around.sources, in_room, sources);
    hand_over(around.destinations, out_room, destinations);
    if (!is_unweighted(in_weights)) hand_over(around.source_weights, in_room, in_weights);
    if (!is_unweighted(out_weights)) hand_over(around.destination_weights, out_room, out_weights);
  });
}

COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, neighbour_allgather)
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, neighbour_allgatherv)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, neighbour_alltoall)
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, neighbour_alltoallv)
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, neighbour_alltoallw)

}  // namespace warmgrid::mpi::WARMGRID_MPI
