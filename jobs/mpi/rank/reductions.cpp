// Reductions and scans. Floating-point sums depend on their brackets, and these are the ones that MPICH's
// usual algorithms set.
#include <bit>
#include <climits>
#include <numeric>

#include "jobs/mpi/rank/collective.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

constexpr std::uint64_t short_reduction_bytes = 2048;
constexpr std::uint64_t long_allreduce_bytes = 64 << 10;

// Among the ranks of the local group. Its two buffers take turns to hold this rank's sum so far.
class Reduction {
 public:
  Reduction(Schedule& schedule, const Buffer& own, MPI_Op op)
      : schedule_(schedule),
        group_(schedule.comm.members),
        rank_(schedule.comm.rank),
        op_(op),
        sum_(own.spare()),
        other_(own.spare()) {
    require(op != MPI_OP_NULL, MPI_ERR_OP, "the operator is null");
    held_ = held_operators().hold(op);
    schedule.copy(own, sum_);
  }

  [[nodiscard]] const Buffer& sum() const { return sum_; }

  // Returns the rank that has the sum. A short one follows a binomial tree from the root on.
  int to_one(std::optional<int> root) {
    int commutes = 0;
    check(REAL(Op_commutative)(op_, &commutes));
    const bool is_short = root && sum_.bytes() <= short_reduction_bytes;
    std::vector<int> leaves(group_.size());
    std::iota(leaves.begin(), leaves.end(), 0);
    if (is_short && commutes != 0) std::ranges::rotate(leaves, leaves.begin() + *root);
    if (!is_short) leaves = fold_pairs();
    const std::size_t own = std::ranges::find(leaves, rank_) - leaves.begin();
    for (std::size_t distance = 1; distance < leaves.size() && own < leaves.size(); distance *= 2) {
      if ((own & distance) != 0) {
        schedule_.send(group_[leaves[own - distance]], sum_);
        break;
      }
      if (own + distance < leaves.size()) add_from(leaves[own + distance], false, 0, sum_.count());
    }
    return leaves[0];
  }

  // By recursive doubling. A long one is halved at each step, and then gathered.
  void to_all(const Buffer& result) {
    const std::vector<int> leaves = fold_pairs();
    const std::size_t own = std::ranges::find(leaves, rank_) - leaves.begin();
    if (own == leaves.size()) return schedule_.receive(group_[rank_ - 1], result);
    const bool halves = sum_.bytes() >= long_allreduce_bytes && leaves.size() > 2;
    struct Range {
      std::int64_t first, count;
    } kept{0, sum_.count()};
    std::vector<Range> given;
    for (std::size_t distance = 1; distance < leaves.size(); distance *= 2) {
      const bool is_upper = (own & distance) != 0;
      const Range lower{kept.first, kept.count / 2};
      const Range upper{kept.first + lower.count, kept.count - lower.count};
      const Range sent = !halves ? kept : given.emplace_back(is_upper ? lower : upper);
      if (halves) kept = is_upper ? upper : lower;
      schedule_.send(group_[leaves[own ^ distance]], sum_.part(sent.first, sent.count));
      add_from(leaves[own ^ distance], is_upper, kept.first, kept.count);
    }
    schedule_.copy(sum_.part(kept.first, kept.count), result.part(kept.first, kept.count));
    for (std::size_t step = given.size(); step-- > 0;) {
      const int partner = group_[leaves[own ^ (std::size_t{1} << step)]];
      schedule_.send(partner, result.part(kept.first, kept.count));
      schedule_.receive(partner, result.part(given[step].first, given[step].count));
      kept = {std::min(kept.first, given[step].first), kept.count + given[step].count};
    }
    if (rank_ < 2 * std::ssize(group_) - 2 * std::ssize(leaves)) schedule_.send(group_[rank_ + 1], result);
  }

  void scan(const Buffer& result, bool has_own) {
    if (has_own) schedule_.copy(sum_, result);
    for (int distance = 1; distance < std::ssize(group_); distance *= 2) {
      const int partner = rank_ ^ distance;
      if (partner >= std::ssize(group_)) continue;
      schedule_.send(group_[partner], sum_);
      add_from(partner, partner < rank_, 0, sum_.count());
      if (partner < rank_)
        std::exchange(has_own, true) ? combine(other_, result) : schedule_.copy(other_, result);
    }
  }

 private:
  // Neighbours first, until a power of two is left. Returns those ranks.
  std::vector<int> fold_pairs() {
    const int paired = 2 * static_cast<int>(group_.size() - std::bit_floor(group_.size()));
    if (rank_ < paired)
      rank_ % 2 == 0 ? add_from(rank_ + 1, false, 0, sum_.count()) : schedule_.send(group_[rank_ - 1], sum_);
    std::vector<int> leaves;
    for (int rank = 0; rank < std::ssize(group_); rank += rank < paired ? 2 : 1) leaves.push_back(rank);
    return leaves;
  }

  void add_from(int rank, bool comes_first, std::int64_t first, std::int64_t count) {
    schedule_.receive(group_[rank], other_.part(first, count));
    if (!comes_first) std::swap(sum_, other_);
    combine(other_.part(first, count), sum_.part(first, count));
  }

  void combine(const Buffer& left, const Buffer& right) {
    schedule_.then([left, right, op = op_, held = held_] {
      for (std::int64_t first = 0; first < right.count(); first += INT_MAX) {
        const int count = static_cast<int>(std::min<std::int64_t>(right.count() - first, INT_MAX));
        check(REAL(Reduce_local)(left.part(first, count).at(), right.part(first, count).at(), count,
                                 right.type(), op));
      }
    });
  }

  Schedule& schedule_;
  const Group& group_;
  int rank_;
  MPI_Op op_;
  std::shared_ptr<void> held_;
  Buffer sum_;
  Buffer other_;
};

Buffer input(const void* out, void* in, std::int64_t count, MPI_Datatype type) {
  return {out == MPI_IN_PLACE ? in : out, count, type};
}

// Leaves the sum with rank 0. Between two groups, each gets the other's.
Buffer sum_at_first(Schedule& schedule, const Buffer& own, MPI_Op op) {
  Reduction reduction(schedule, own, op);
  reduction.to_one(std::nullopt);
  if (schedule.comm.is_inter() && schedule.comm.rank == 0) {
    schedule.send(schedule.comm.remote[0], reduction.sum());
    schedule.receive(schedule.comm.remote[0], reduction.sum());
  }
  return reduction.sum();
}

template <class Count, class>
void reduce(Schedule& schedule, const void* out, void* in, Count count, MPI_Datatype type, MPI_Op op,
            int root) {
  const Communicator& comm = schedule.comm;
  const Role role = role_in(comm, root);
  if (role == Role::none) return;
  if (role == Role::root && comm.is_inter()) return schedule.receive(comm.remote[0], {in, count, type});
  Reduction reduction(schedule, input(out, in, count, type), op);
  const int holder = reduction.to_one(comm.is_inter() ? 0 : root);
  if (role == Role::root)
    holder == root ? schedule.copy(reduction.sum(), {in, count, type})
                   : schedule.receive(comm.members[holder], {in, count, type});
  else if (holder == comm.rank)
    schedule.send(comm.partners()[root], reduction.sum());
}

template <class Count, class>
void allreduce(Schedule& schedule, const void* out, void* in, Count count, MPI_Datatype type, MPI_Op op) {
  const Buffer result(in, count, type);
  if (!schedule.comm.is_inter()) return Reduction(schedule, input(out, in, count, type), op).to_all(result);
  const Buffer sum = sum_at_first(schedule, {out, count, type}, op);
  if (schedule.comm.rank == 0) schedule.copy(sum, result);
  plan_broadcast(schedule, schedule.comm.members, 0, result);
}

template <class Count, class>
void reduce_scatter(Schedule& schedule, const void* out, void* in, const Count* counts, MPI_Datatype type,
                    MPI_Op op) {
  const Communicator& comm = schedule.comm;
  const Buffer sum = sum_at_first(
      schedule, input(out, in, std::accumulate(counts, counts + comm.size(), std::int64_t{0}), type), op);
  if (comm.rank != 0) return schedule.receive(comm.members[0], {in, counts[comm.rank], type});
  schedule.copy(sum.part(0, counts[0]), {in, counts[0], type});
  std::int64_t first = counts[0];
  for (int rank = 1; rank < comm.size(); first += counts[rank++])
    schedule.send(comm.members[rank], sum.part(first, counts[rank]));
}

template <class Count, class Start>
void reduce_scatter_block(Schedule& schedule, const void* out, void* in, Count count, MPI_Datatype type,
                          MPI_Op op) {
  reduce_scatter<Count, Start>(schedule, out, in, std::vector<Count>(schedule.comm.size(), count).data(),
                               type, op);
}

template <class Count, class>
void scan(Schedule& schedule, const void* out, void* in, Count count, MPI_Datatype type, MPI_Op op) {
  schedule.comm.require_intra();
  Reduction(schedule, input(out, in, count, type), op).scan({in, count, type}, true);
}

template <class Count, class>
void exscan(Schedule& schedule, const void* out, void* in, Count count, MPI_Datatype type, MPI_Op op) {
  schedule.comm.require_intra();
  Reduction(schedule, input(out, in, count, type), op)
      .scan({in, schedule.comm.rank == 0 ? 0 : count, type}, false);
}

}  // namespace

COLLECTIVE(Reduce, Ireduce, reduce)
COLLECTIVE(Allreduce, Iallreduce, allreduce)
COLLECTIVE(Reduce_scatter, Ireduce_scatter, reduce_scatter)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, reduce_scatter_block)
COLLECTIVE(Scan, Iscan, scan)
COLLECTIVE(Exscan, Iexscan, exscan)

}  // namespace warmgrid::mpi::WARMGRID_MPI
