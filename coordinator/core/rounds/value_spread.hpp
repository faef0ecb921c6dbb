// Spreads one large parameter among the peers that want it. Each that has it gives it to one other at a time,
// so their number doubles with each step.
#pragma once

#include "coordinator/core/membership/membership.hpp"

namespace warmgrid::coordinator {

class ValueSpread {
 public:
  explicit ValueSpread(const BlobRef& blob) : blob_(blob) {}

  void on_wanted(PeerId peer);
  void on_fetched(const Membership& members, PeerId peer);
  void advance(Membership& members, RoundId round);

 private:
  struct Transfer {
    PeerId source;                     // no_peer: the origin
    std::optional<std::string> group;  // which the receiver is to serve
  };
  // The sources that peers behind one router can dial, or with no name, those that all can.
  struct Group {
    std::deque<PeerId> idle;
    bool has_source = false;  // perhaps one that is busy, or still fetching
  };

  [[nodiscard]] std::optional<std::string> group_of(const Peer& source) const;
  std::optional<PeerId> take_source(const Peer& peer);

  BlobRef blob_;
  std::vector<PeerId> waiting_;
  std::map<PeerId, Transfer> transfers_;
  std::map<std::string, Group> groups_;
  int first_copies_ = 0;  // that the origin has given to sources
  PeerId origin_serves_ = no_peer;
};

}  // namespace warmgrid::coordinator
