// A random MPI program: random_program SEED STEPS [gates]
//
// Every rank draws the same steps. It digests what the standard fixes, so that any right MPI prints the same.
// What may vary, such as the order of wildcard matches, goes into later messages but not into the digest.
// With "gates", rank 0 waits at each quarter of the way until a file "gate-N" exists.
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <numeric>
#include <random>
#include <string>
#include <vector>

namespace {

using Ints = std::vector<int>;

std::mt19937 shared;
std::mt19937 own;
unsigned long digest = 0;
unsigned history = 0;
std::vector<MPI_Comm> comms;
MPI_Comm comm;
int rank;
int size;
int tag;

int draw(int below) { return static_cast<int>(shared() % below); }
int draw_count() { return draw(12) == 0 ? 20'000 + draw(30'000) : draw(40); }
void note(long value) { digest = digest * 1'000'003 + value; }
void note(const Ints& values) {
  for (const int value : values) note(value);
}
Ints numbers(std::size_t count) {
  Ints values(count + 1);
  std::generate(values.begin(), values.end(), [] { return static_cast<int>(own() % 1000); });
  return values;
}
Ints shuffled(int count) {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), shared);
  return order;
}

// Three ints in at most eight.
MPI_Datatype draw_type() {
  const std::array lengths{1, 2};
  const std::array places{5, 1};
  const std::array<MPI_Aint, 2> offsets{0, 12};
  const std::array types{MPI_INT, MPI_INT};
  MPI_Datatype type = MPI_INT;
  const int kind = draw(4);
  if (kind == 0) MPI_Type_contiguous(3, MPI_INT, &type);
  if (kind == 1) MPI_Type_vector(3, 1, 2, MPI_INT, &type);
  if (kind == 2) MPI_Type_indexed(2, lengths.data(), places.data(), MPI_INT, &type);
  if (kind == 3) MPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &type);
  MPI_Type_commit(&type);
  return type;
}

void complete(std::vector<MPI_Request>& requests) {
  const int count = static_cast<int>(requests.size());
  const unsigned form = own() % 9;
  Ints indices(count);
  for (int flag = 0, index = 0; std::ranges::count(requests, MPI_REQUEST_NULL) < count;
       history = history * 31 + index + flag) {
    MPI_Request* open =
        &*std::ranges::find_if(requests, [](MPI_Request request) { return request != MPI_REQUEST_NULL; });
    if (form == 0) MPI_Wait(open, MPI_STATUS_IGNORE);
    if (form == 1) MPI_Test(open, &flag, MPI_STATUS_IGNORE);
    if (form == 2) MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
    if (form == 3) MPI_Testall(count, requests.data(), &flag, MPI_STATUSES_IGNORE);
    if (form == 4) MPI_Waitany(count, requests.data(), &index, MPI_STATUS_IGNORE);
    if (form == 5) MPI_Testany(count, requests.data(), &index, &flag, MPI_STATUS_IGNORE);
    if (form == 6) MPI_Waitsome(count, requests.data(), &index, indices.data(), MPI_STATUSES_IGNORE);
    if (form == 7) MPI_Testsome(count, requests.data(), &index, indices.data(), MPI_STATUSES_IGNORE);
    if (form == 8) MPI_Request_get_status(*open, &flag, MPI_STATUS_IGNORE);
    if (form == 8 && flag != 0) MPI_Wait(open, MPI_STATUS_IGNORE);
  }
}

void nonblocking() {
  std::vector<MPI_Request> requests;
  std::vector<Ints> buffers;
  buffers.reserve(16);
  for (int messages = 1 + draw(8); messages > 0; --messages) {
    const int from = draw(size);
    const int to = draw(size);
    const int count = draw_count();
    const auto send = draw(3) == 0 ? MPI_Issend : MPI_Isend;
    MPI_Datatype out = draw_type();
    MPI_Datatype in = draw_type();
    if (rank == to)
      MPI_Irecv(buffers.emplace_back(numbers(8 * count + 8)).data(), count + 1, in, from, tag, comm,
                &requests.emplace_back());
    if (rank == from)
      send(buffers.emplace_back(numbers(8 * count)).data(), count, out, to, tag, comm,
           &requests.emplace_back());
    MPI_Type_free(&out);
    MPI_Type_free(&in);
  }
  complete(requests);
  for (const Ints& buffer : buffers) note(buffer);
}

void wildcards() {
  const int root = draw(size);
  Ints values = numbers(2 + own() % 20);
  if (rank != root) {
    values[0] = static_cast<int>(history ^ static_cast<unsigned>(MPI_Wtime() * 1e6));
    (own() % 2 == 0 ? MPI_Ssend : MPI_Send)(values.data(), static_cast<int>(values.size()), MPI_INT, root,
                                            tag, comm);
    return;
  }
  long sum = 0;
  for (int others = 1; others < size; ++others) {
    MPI_Status status;
    MPI_Message message = MPI_MESSAGE_NULL;
    const unsigned form = own() % 4;
    for (int found = 0; found == 0; ++history) {
      found = 1;
      if (form == 0) MPI_Probe(MPI_ANY_SOURCE, tag, comm, &status);
      if (form == 1) MPI_Iprobe(MPI_ANY_SOURCE, tag, comm, &found, &status);
      if (form == 2) MPI_Mprobe(MPI_ANY_SOURCE, tag, comm, &message, &status);
      if (form == 3) MPI_Improbe(MPI_ANY_SOURCE, tag, comm, &found, &message, &status);
    }
    int count = 0;
    MPI_Get_count(&status, MPI_INT, &count);
    values.resize(count);
    if (form < 2) MPI_Recv(values.data(), count, MPI_INT, status.MPI_SOURCE, MPI_ANY_TAG, comm, &status);
    if (form >= 2) MPI_Mrecv(values.data(), count, MPI_INT, &message, &status);
    history = history * 31 + status.MPI_SOURCE + values[0];
    sum +=
        std::accumulate(values.begin() + 1, values.end(), status.MPI_TAG + count) * (status.MPI_SOURCE + 1L);
  }
  note(sum);
}

void ring() {
  const int count = 1 + draw_count();
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  MPI_Datatype type = draw_type();
  Ints values = numbers(8 * count);
  std::vector<char> packed(12 * count);
  int position = 0;
  MPI_Status status;
  MPI_Pack(values.data(), count, type, packed.data(), 12 * count, &position, comm);
  // One int short of whole items.
  MPI_Sendrecv(packed.data(), position - 4, MPI_PACKED, next, tag, values.data(), count, type, previous, tag,
               comm, &status);
  MPI_Get_elements(&status, type, &position);
  note(position);
  MPI_Sendrecv_replace(values.data(), count, type, rank == 0 ? MPI_PROC_NULL : previous, tag,
                       next == 0 ? MPI_PROC_NULL : next, tag, comm, &status);
  note(status.MPI_SOURCE);
  MPI_Type_free(&type);

  std::array<MPI_Request, 3> requests{};
  MPI_Recv_init(&values[0], 1, MPI_INT, previous, tag, comm, &requests[0]);
  MPI_Send_init(&values[1], 1, MPI_INT, next, tag, comm, &requests[1]);
  for (int turn = 0; turn < 2; ++turn, values[1] += values[0]) {
    MPI_Startall(2, requests.data());
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  }
  MPI_Request_free(&requests[0]);
  MPI_Request_free(&requests[1]);
  MPI_Irecv(&position, 1, MPI_INT, previous, 30'000, comm, &requests[2]);
  MPI_Cancel(&requests[2]);
  MPI_Wait(&requests[2], &status);
  MPI_Test_cancelled(&status, &position);
  note(position);
  note(values);
}

void movement() {
  const int root = draw(size);
  const int count = draw_count();
  const bool in_place = draw(3) == 0;
  MPI_Datatype type = draw_type();
  Ints counts(size);
  Ints pairs(size);
  Ints starts = shuffled(size);
  for (int i = 0; i < size; ++i) {
    counts[i] = draw(count + 1);
    pairs[i] = (i + rank + tag) % (count + 1);
    starts[i] *= count;
  }
  Ints out = numbers(8UL * count * size);
  Ints in = numbers(8UL * count * size);
  void* from = in_place ? MPI_IN_PLACE : out.data();
  void* from_root = rank == root ? from : out.data();
  void* to_root = rank == root && in_place ? MPI_IN_PLACE : in.data();
  Ints offsets = starts;
  for (int& offset : offsets) offset *= 32;
  const std::vector<MPI_Datatype> types(size, type);
  const int kind = draw(11);
  if (kind == 0) MPI_Bcast(in.data(), count, type, root, comm);
  if (kind == 1) MPI_Gather(from_root, 3 * count, MPI_INT, in.data(), count, type, root, comm);
  if (kind == 2)
    MPI_Gatherv(from_root, counts[rank], type, in.data(), counts.data(), starts.data(), type, root, comm);
  if (kind == 3) MPI_Scatter(out.data(), count, type, to_root, 3 * count, MPI_INT, root, comm);
  if (kind == 4)
    MPI_Scatterv(out.data(), counts.data(), starts.data(), type, to_root, counts[rank], type, root, comm);
  if (kind == 5) MPI_Allgather(from, count, type, in.data(), count, type, comm);
  if (kind == 6)
    MPI_Allgatherv(from, counts[rank], type, in.data(), counts.data(), starts.data(), type, comm);
  if (kind == 7) MPI_Alltoall(from, count, type, in.data(), count, type, comm);
  if (kind == 8)
    MPI_Alltoallv(from, pairs.data(), starts.data(), type, in.data(), pairs.data(), starts.data(), type,
                  comm);
  if (kind == 9)
    MPI_Alltoallw(out.data(), pairs.data(), offsets.data(), types.data(), in.data(), pairs.data(),
                  offsets.data(), types.data(), comm);
  if (kind == 10) MPI_Barrier(comm);
  MPI_Type_free(&type);
  note(in);
}

// Composes the maps x -> ax + b, which does not commute.
void compose(void* left, void* right, int* count, MPI_Datatype*) {
  const auto* first = static_cast<const int*>(left);
  auto* second = static_cast<int*>(right);
  for (int i = 0; i < 2 * *count; i += 2) {
    second[i + 1] = (second[i] * first[i + 1] + second[i + 1]) % 1009;
    second[i] = second[i] * first[i] % 1009;
  }
}

void reduction() {
  const int root = draw(size);
  const int count = draw_count();
  MPI_Op own_op = MPI_OP_NULL;
  MPI_Op_create(compose, 0, &own_op);
  const int choice = draw(6);
  const MPI_Op op = std::array{MPI_SUM, MPI_MAX, MPI_BXOR, MPI_MINLOC, own_op, own_op}.at(choice);
  const MPI_Datatype type = choice < 3 ? MPI_INT : MPI_2INT;
  Ints counts(size);
  for (int& each : counts) each = draw(count + 1);
  Ints out = numbers(2UL * count * size);
  Ints in = numbers(2UL * count * size);
  void* from = draw(3) == 0 ? MPI_IN_PLACE : out.data();
  const int kind = draw(6);
  // Debian's MPICH crashes on a long reduction in place to another root than 0.
  if (kind == 0)
    MPI_Reduce(rank == root && root == 0 ? from : out.data(), in.data(), count, type, op, root, comm);
  if (kind == 1) MPI_Allreduce(from, in.data(), count, type, op, comm);
  if (kind == 2) MPI_Scan(from, in.data(), count, type, op, comm);
  if (kind == 3) MPI_Exscan(from, in.data(), count, type, op, comm);
  if (kind == 4) MPI_Reduce_scatter_block(from, in.data(), count, type, op, comm);
  if (kind == 5) MPI_Reduce_scatter(from, in.data(), counts.data(), type, op, comm);
  MPI_Op_free(&own_op);
  in.resize((kind == 5 ? counts[rank] : count) * (choice < 3 ? 1UL : 2UL));
  if ((kind != 0 || rank == root) && (kind != 3 || rank != 0)) note(in);
}

MPI_Group draw_group(MPI_Group all) {
  const Ints order = shuffled(size);
  int range[1][3] = {{draw(size), size - 1, 1 + draw(2)}};
  MPI_Group group = MPI_GROUP_NULL;
  const int kind = draw(4);
  const int count = draw(size + 1);
  if (kind == 0) MPI_Group_incl(all, count, order.data(), &group);
  if (kind == 1) MPI_Group_excl(all, count, order.data(), &group);
  if (kind == 2) MPI_Group_range_incl(all, 1, range, &group);
  if (kind == 3) MPI_Group_range_excl(all, 1, range, &group);
  return group;
}

MPI_Comm from_groups() {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group made = MPI_GROUP_NULL;
  MPI_Comm_group(comm, &all);
  const MPI_Group one = draw_group(all);
  const MPI_Group other = draw_group(all);
  std::array{MPI_Group_union, MPI_Group_intersection, MPI_Group_difference}.at(draw(3))(one, other, &made);
  Ints facts(3 + size);
  MPI_Group_size(made, &facts[0]);
  MPI_Group_rank(made, &facts[1]);
  MPI_Group_compare(made, one, &facts[2]);
  MPI_Group_translate_ranks(all, size, shuffled(size).data(), made, &facts[3]);
  note(facts);
  MPI_Comm result = MPI_COMM_NULL;
  if (draw(2) == 0)
    MPI_Comm_create(comm, made, &result);
  else if (facts[1] != MPI_UNDEFINED)
    MPI_Comm_create_group(comm, made, 0, &result);
  MPI_Group_free(&all);
  return result;
}

MPI_Comm from_grid() {
  Ints facts(16);
  const std::array periodic{draw(2), draw(2)};
  const std::array kept{1, draw(2)};
  const int steps = draw(5) - 2;
  MPI_Dims_create(std::max(size - draw(2), 1), 2, facts.data());
  MPI_Comm grid = MPI_COMM_NULL;
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Cart_create(comm, 2, facts.data(), periodic.data(), 0, &grid);
  if (grid == MPI_COMM_NULL) return grid;
  MPI_Cart_get(grid, 2, &facts[0], &facts[2], &facts[4]);
  MPI_Cart_rank(grid, &facts[4], &facts[6]);
  MPI_Cart_coords(grid, facts[0] - 1, 2, &facts[7]);
  MPI_Cart_shift(grid, 0, steps, &facts[9], &facts[10]);
  MPI_Neighbor_allgather(&rank, 1, MPI_INT, &facts[11], 1, MPI_INT, grid);
  MPI_Cart_sub(grid, kept.data(), &part);
  MPI_Cartdim_get(part, &facts[15]);
  MPI_Comm_free(&grid);
  note(facts);
  return part;
}

MPI_Comm from_graph() {
  Ints index;
  Ints edges;
  for (int node = 0; node < size; ++node) {
    edges.insert(edges.end(), {(node + 1) % size, (node + size - 1) % size});
    index.push_back(static_cast<int>(edges.size()));
  }
  Ints facts(8);
  MPI_Comm graph = MPI_COMM_NULL;
  if (draw(2) == 0) {
    MPI_Graph_create(comm, size, index.data(), edges.data(), 0, &graph);
    MPI_Graphdims_get(graph, &facts[0], &facts[1]);
    MPI_Graph_neighbors_count(graph, rank, &facts[2]);
    MPI_Graph_neighbors(graph, rank, 2, &facts[3]);
  } else {
    MPI_Dist_graph_create_adjacent(comm, 1, &edges[2UL * rank], MPI_UNWEIGHTED, 1, &edges[2UL * rank + 1],
                                   MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &facts[0], &facts[1], &facts[2]);
    MPI_Neighbor_alltoall(&rank, 1, MPI_INT, &facts[3], 1, MPI_INT, graph);
  }
  note(facts);
  return graph;
}

MPI_Comm new_communicator() {
  MPI_Comm made = MPI_COMM_NULL;
  const int kind = draw(5);
  const int colour = own() % 8 == 0 ? MPI_UNDEFINED : static_cast<int>(own() % 3 / 2);
  if (kind == 0) MPI_Comm_dup(comm, &made);
  if (kind == 1) MPI_Comm_split(comm, colour, static_cast<int>(own() % 3), &made);
  if (kind > 1) made = kind == 2 ? from_groups() : kind == 3 ? from_grid() : from_graph();
  if (made == MPI_COMM_NULL) return made;
  Ints facts(4);
  MPI_Comm_rank(made, &facts[0]);
  MPI_Comm_size(made, &facts[1]);
  MPI_Comm_compare(made, comm, &facts[2]);
  // Against the standard, Open MPI passes a topology on to a communicator that is made from a group.
  if (kind != 2) MPI_Topo_test(made, &facts[3]);
  note(facts);
  return made;
}

}  // namespace

// Ranks that poll outnumber the cores.
extern "C" int sched_yield() noexcept { return ::usleep(100); }

int main(int argc, char** argv) {
  int world_rank = 0;
  int world_size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  std::mt19937 plan(std::stoi(argv[1]));
  const int steps = std::stoi(argv[2]);
  own.seed(plan() + world_rank);
  comms.assign(4, MPI_COMM_WORLD);
  for (tag = 1; tag <= steps; ++tag) {
    if (argc > 3 && tag % (steps / 4) == 0 && tag < steps) {
      const std::string gate = "gate-" + std::to_string(tag / (steps / 4));
      MPI_Barrier(MPI_COMM_WORLD);
      if (world_rank == 0) std::fprintf(stderr, "at %s\n", gate.c_str());
      while (world_rank == 0 && ::access(gate.c_str(), F_OK) != 0) ::usleep(5000);
    }
    shared.seed(plan());
    comm = comms[draw(4)];
    const int kind = draw(8);
    MPI_Comm& slot = comms[1 + draw(3)];
    MPI_Comm made = MPI_COMM_NULL;
    if (comm != MPI_COMM_NULL) {
      MPI_Comm_rank(comm, &rank);
      MPI_Comm_size(comm, &size);
      if (kind < 7)
        std::array{nonblocking, wildcards, ring, movement, movement, reduction, reduction}.at(kind)();
      if (kind == 7) made = new_communicator();
    }
    if (kind == 7 && slot != MPI_COMM_NULL && slot != MPI_COMM_WORLD) MPI_Comm_free(&slot);
    if (kind == 7) slot = made;
  }
  std::vector<unsigned long> digests(world_size);
  MPI_Gather(&digest, 1, MPI_UNSIGNED_LONG, digests.data(), 1, MPI_UNSIGNED_LONG, 0, MPI_COMM_WORLD);
  for (int i = 0; i < world_size && world_rank == 0; ++i) std::printf("rank %d: %lx\n", i, digests[i]);
  return MPI_Finalize();
}
