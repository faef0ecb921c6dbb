// Has trusted peers join a round's large folded results, two at a time along the fold's tree, so that few
// reach the coordinator. A task counts as running on its peer until the result that covers it has arrived.
#pragma once

#include "coordinator/core/membership/membership.hpp"
#include "warmgrid/fold_tree.hpp"

namespace warmgrid::coordinator {

struct Round;

class ResultJoins {
 public:
  // Returns false if it overlaps another.
  bool on_held(PeerId peer, Span span, const BlobRef& blob, Time waits_until);
  void on_arrived(PeerId peer, Span span);
  // Returns false if a join has taken too long.
  bool advance(Membership& members, Round& round, Time now);
  [[nodiscard]] bool covers(ShardIndex shard) const;

 private:
  struct Node {
    enum class State { held, joining, collected };
    Span span;
    PeerId peer;
    BlobRef blob;
    State state;
    Time until;  // it waits for its sibling, or its join is waited for
  };

  [[nodiscard]] bool may_come(const Round& round, Span sibling, bool is_patient) const;
  static std::optional<Node> join(Membership& members, RoundId round, const Node& left, const Node& right,
                                  Time until);

  std::map<ShardIndex, Node> nodes_;  // by the first shard; none overlap
};

}  // namespace warmgrid::coordinator
