// Making and freeing communicators.
#include <algorithm>
#include <numeric>

#include "jobs/mpi/rank/collective.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

struct Vote {
  int colour;
  int key;
};

// Those of other colours get the same context, but no message passes between colours.
Communicator divided(const std::shared_ptr<Communicator>& among, int colour, int key) {
  const Group everyone = among->everyone();
  const std::vector<Vote> votes = gathered(among, Vote{colour, key});
  std::vector<int> order(votes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int voter) { return votes[voter].key; });
  Communicator made{.context = among->next_context()};
  for (const int voter : order) {
    const bool is_remote = position_in(among->remote, everyone[voter]) != MPI_UNDEFINED;
    if (votes[voter].colour == colour) (is_remote ? made.remote : made.members).push_back(everyone[voter]);
  }
  return made;
}

MPI_Comm adopt(MPI_Comm parent, Communicator made, bool with_attributes = false) {
  MPI_Comm handle = MPI_COMM_NULL;
  check(with_attributes ? REAL(Comm_dup)(parent, &handle) : REAL(Comm_split)(parent, 0, 0, &handle));
  made.rank = own_position_in(made.members);
  the_rank().communicators.put(handle, std::make_shared<Communicator>(std::move(made)));
  return handle;
}

// What the leader of each group tells the other, and then its own.
struct Introduction {
  std::uint64_t context = 0;
  std::uint64_t size = 0;
  std::array<int, most_ranks> members{};
};

}  // namespace

MPI_Comm split(MPI_Comm parent, int colour, int key, Topology topology) {
  const std::shared_ptr<Communicator> among = the_rank().communicators.at(parent);
  Communicator made = divided(among, colour, key);
  made.topology = std::move(topology);
  return colour == MPI_UNDEFINED || made.is_inter() != among->is_inter() ? MPI_COMM_NULL
                                                                         : adopt(parent, std::move(made));
}

TAKE_OVER(Intercomm_create, MPI_Comm comm, int leader, MPI_Comm bridge, int other_leader, int tag,
          MPI_Comm* made) {
  return guarded(comm, [&] {
    Schedule schedule(comm);
    Communicator& local = schedule.comm;
    local.require_intra();
    local.check_rank(leader);
    Introduction own{mixed(local.next_context(), local.members[0]), local.members.size()};
    std::ranges::copy(local.members, own.members.begin());
    Introduction other;
    if (local.rank == leader) {
      const Communicator& across = communicator(bridge);
      across.check_rank(other_leader);
      const Pattern pattern{mixed(~across.context, 0), across.partners()[other_leader], tag};
      Matcher& matcher = the_rank().matcher;
      matcher.send(pattern.source, pattern.context, tag, Buffer::of(&own, 1));
      matcher.await(*matcher.post(pattern, Buffer::of(&other, 1)));
    }
    plan_broadcast(schedule, local.members, leader, Buffer::of(&other, 1));
    schedule.run();
    const Group remote(other.members.begin(),
                       other.members.begin() + std::min<std::uint64_t>(other.size, most_ranks));
    require(std::ranges::all_of(remote, [](int rank) { return rank >= 0 && rank < the_rank().line.size(); }),
            MPI_ERR_COMM, "the other group has a rank that the job has not");
    *made = adopt(comm, {.members = local.members, .context = own.context + other.context, .remote = remote});
  });
}

TAKE_OVER(Intercomm_merge, MPI_Comm comm, int high, MPI_Comm* made) {
  return guarded(comm, [&] {
    const std::shared_ptr<Communicator> both = the_rank().communicators.at(comm);
    require(both->is_inter(), MPI_ERR_COMM, "the call is for an intercommunicator");
    const auto all = std::make_shared<Communicator>(
        Communicator{.members = both->everyone(), .context = both->next_context()});
    *made = adopt(comm, divided(all, 0, high != 0 ? 1 : 0));
  });
}

TAKE_OVER(Comm_test_inter, MPI_Comm comm, int* flag) {
  return guarded(comm, [&] { *flag = communicator(comm).is_inter(); });
}

TAKE_OVER(Comm_remote_size, MPI_Comm comm, int* size) {
  return guarded(comm, [&] { *size = static_cast<int>(communicator(comm).remote.size()); });
}

TAKE_OVER(Comm_rank, MPI_Comm comm, int* rank) {
  return guarded(comm, [&] { *rank = communicator(comm).rank; });
}

TAKE_OVER(Comm_size, MPI_Comm comm, int* size) {
  return guarded(comm, [&] { *size = communicator(comm).size(); });
}

TAKE_OVER(Comm_split, MPI_Comm comm, int colour, int key, MPI_Comm* made) {
  return guarded(comm, [&] { *made = split(comm, colour, key); });
}

// A rank can move to another PC at any time, so it shares memory with none.
TAKE_OVER(Comm_split_type, MPI_Comm comm, int type, int key, MPI_Info, MPI_Comm* made) {
  return guarded(comm,
                 [&] { *made = split(comm, type == MPI_UNDEFINED ? type : communicator(comm).rank, key); });
}

TAKE_OVER(Comm_dup, MPI_Comm comm, MPI_Comm* made) {
  return guarded(comm, [&] {
    Communicator& old = *the_rank().communicators.at(comm);
    *made = adopt(comm, {old.members, old.rank, old.next_context(), old.topology, old.remote}, true);
  });
}

TAKE_OVER(Comm_dup_with_info, MPI_Comm comm, MPI_Info, MPI_Comm* made) { return call_Comm_dup(comm, made); }

TAKE_OVER(Comm_idup, MPI_Comm comm, MPI_Comm* made, MPI_Request* request) {
  *request = the_rank().requests.add({});
  return call_Comm_dup(comm, made);
}

TAKE_OVER_AS(int, Comm_idup_with_info, MPI_Comm comm, MPI_Info, MPI_Comm* made, MPI_Request* request) {
  return call_Comm_idup(comm, made, request);
}

TAKE_OVER(Comm_create, MPI_Comm comm, MPI_Group handle, MPI_Comm* made) {
  return guarded(comm, [&] {
    const Group& group = the_rank().groups.at(handle);
    const int position = own_position_in(group);
    *made = split(comm,
                  position == MPI_UNDEFINED       ? position
                  : communicator(comm).is_inter() ? 0
                                                  : group[0],
                  position);
  });
}

TAKE_OVER(Comm_create_group, MPI_Comm comm, MPI_Group handle, int tag, MPI_Comm* made) {
  return guarded(comm, [&] {
    const Group& group = the_rank().groups.at(handle);
    const std::uint64_t call =
        mixed(mixed(~communicator(comm).context, tag), hash_of_text(bytes_of_all(group)));
    *made = own_position_in(group) == MPI_UNDEFINED
                ? MPI_COMM_NULL
                : adopt(comm, {.members = group, .context = mixed(call, ++the_rank().groups_formed[call])});
  });
}

TAKE_OVER(Comm_free, MPI_Comm* comm) {
  return guarded(*comm, [&, handle = *comm] {
    communicator(handle);
    require(handle != MPI_COMM_WORLD && handle != MPI_COMM_SELF, MPI_ERR_COMM,
            "a predefined communicator cannot be freed");
    check(REAL(Comm_free)(comm));
    the_rank().communicators.erase(handle);
  });
}

// What has been sent is in the log, so there is nothing to wait for.
BIND(Comm_disconnect, call_Comm_free)

}  // namespace warmgrid::mpi::WARMGRID_MPI
