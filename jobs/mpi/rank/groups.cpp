// Groups, which involve no other rank but must name the job's ranks.
#include <algorithm>

#include "jobs/mpi/rank/rank.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

const Group& group_at(MPI_Group handle) { return the_rank().groups.at(handle); }

template <class Make>
int make_group(MPI_Group* made, Make make) {
  return guarded(MPI_COMM_WORLD, [&] { *made = add_group(make()); });
}

Group without(Group group, const Group& others) {
  std::erase_if(group, [&](int member) { return position_in(others, member) != MPI_UNDEFINED; });
  return group;
}

Group chosen(const Group& group, std::span<const int> ranks) {
  Group members;
  for (const int rank : ranks) {
    require(rank >= 0 && rank < std::ssize(group) && position_in(members, group[rank]) == MPI_UNDEFINED,
            MPI_ERR_RANK, "a rank is outside the group, or named twice");
    members.push_back(group[rank]);
  }
  return members;
}

std::vector<int> ranks_in(int count, int ranges[][3]) {
  std::vector<int> ranks;
  for (const auto& [first, last, stride] : std::span(ranges, count)) {
    require(stride != 0, MPI_ERR_ARG, "a stride is 0");
    for (int rank = first; (stride > 0 ? rank <= last : rank >= last) && ranks.size() <= most_ranks;
         rank += stride)
      ranks.push_back(rank);
  }
  return ranks;
}

static_assert(MPI_CONGRUENT < MPI_SIMILAR && MPI_SIMILAR < MPI_UNEQUAL);

int likeness(const Group& one, const Group& other, int if_equal) {
  return one == other ? if_equal : std::ranges::is_permutation(one, other) ? MPI_SIMILAR : MPI_UNEQUAL;
}

}  // namespace

int position_in(const Group& group, int world_rank) {
  const auto found = std::ranges::find(group, world_rank);
  return found == group.end() ? MPI_UNDEFINED : static_cast<int>(found - group.begin());
}

int own_position_in(const Group& group) { return position_in(group, the_rank().line.rank()); }

MPI_Group add_group(Group group) {
  return group.empty() ? MPI_GROUP_EMPTY : the_rank().groups.add(std::move(group));
}

TAKE_OVER(Comm_remote_group, MPI_Comm comm, MPI_Group* made) {
  return make_group(made, [&] { return communicator(comm).remote; });
}

TAKE_OVER(Comm_group, MPI_Comm comm, MPI_Group* made) {
  return make_group(made, [&] { return communicator(comm).members; });
}

TAKE_OVER(Group_incl, MPI_Group group, int count, const int ranks[], MPI_Group* made) {
  return make_group(made, [&] { return chosen(group_at(group), {ranks, ranks + count}); });
}

TAKE_OVER(Group_excl, MPI_Group group, int count, const int ranks[], MPI_Group* made) {
  return make_group(
      made, [&] { return without(group_at(group), chosen(group_at(group), {ranks, ranks + count})); });
}

TAKE_OVER(Group_range_incl, MPI_Group group, int count, int ranges[][3], MPI_Group* made) {
  return make_group(made, [&] { return chosen(group_at(group), ranks_in(count, ranges)); });
}

TAKE_OVER(Group_range_excl, MPI_Group group, int count, int ranges[][3], MPI_Group* made) {
  return make_group(
      made, [&] { return without(group_at(group), chosen(group_at(group), ranks_in(count, ranges))); });
}

TAKE_OVER(Group_union, MPI_Group one, MPI_Group other, MPI_Group* made) {
  return make_group(made, [&] {
    Group all = group_at(one);
    std::ranges::copy(without(group_at(other), all), std::back_inserter(all));
    return all;
  });
}

TAKE_OVER(Group_intersection, MPI_Group one, MPI_Group other, MPI_Group* made) {
  return make_group(made, [&] { return without(group_at(one), without(group_at(one), group_at(other))); });
}

TAKE_OVER(Group_difference, MPI_Group one, MPI_Group other, MPI_Group* made) {
  return make_group(made, [&] { return without(group_at(one), group_at(other)); });
}

TAKE_OVER(Group_size, MPI_Group group, int* size) {
  return guarded(MPI_COMM_WORLD, [&] { *size = static_cast<int>(group_at(group).size()); });
}

TAKE_OVER(Group_rank, MPI_Group group, int* rank) {
  return guarded(MPI_COMM_WORLD, [&] { *rank = own_position_in(group_at(group)); });
}

TAKE_OVER(Group_translate_ranks, MPI_Group from, int count, const int ranks[], MPI_Group to,
          int translated[]) {
  return guarded(MPI_COMM_WORLD, [&] {
    std::transform(ranks, ranks + count, translated, [&](int rank) {
      return rank == MPI_PROC_NULL ? rank : position_in(group_at(to), chosen(group_at(from), {&rank, 1})[0]);
    });
  });
}

TAKE_OVER(Group_compare, MPI_Group one, MPI_Group other, int* result) {
  return guarded(MPI_COMM_WORLD, [&] { *result = likeness(group_at(one), group_at(other), MPI_IDENT); });
}

TAKE_OVER(Comm_compare, MPI_Comm one, MPI_Comm other, int* result) {
  return guarded(one, [&] {
    const int if_equal = one == other ? MPI_IDENT : MPI_CONGRUENT;
    *result = std::max(likeness(communicator(one).members, communicator(other).members, if_equal),
                       likeness(communicator(one).remote, communicator(other).remote, if_equal));
  });
}

TAKE_OVER(Group_free, MPI_Group* group) {
  return guarded(MPI_COMM_WORLD, [&] {
    if (!group_at(*group).empty()) the_rank().groups.erase(*group);
    *group = MPI_GROUP_NULL;
  });
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
