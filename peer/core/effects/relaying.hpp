// The peer's part in the tree of a large pool: as a child that sends results by a relay, or as that relay.
//
// A child keeps each message until its rounds are over, and repeats it ahead of anything that it sends
// directly. So a relay that fails loses nothing, and the coordinator hears everything in order.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "peer/core/effects/interface.hpp"
#include "protocol/messages/handshake.pb.h"

namespace warmgrid::peer {

class Relaying {
 public:
  explicit Relaying(Output& out) : out_(out) {}

  // A place in the tree belongs to one connection.
  void leave();
  void on_welcome(const pb::Welcome& welcome);
  void set_relay(const link::Endpoint* relay);
  void set_child(const LinkKey& key, bool is_child);
  [[nodiscard]] bool has_relay() const { return relay_.has_value(); }

  void on(const event::RelayLink& link);
  void on(const event::ChildLink& link);
  void on(const event::FromChild& message, Time now);
  void pass_down(std::string_view message);
  // A tree frame has been applied. `has_work` says whether it has tasks for this peer.
  void on_tree_frame(const pb::Frame& frame, bool is_from_relay, bool has_work);
  // The relay has sent a frame, and waits for a word unless results are to come.
  void on_relay_frame() { owes_word_ = true; }
  void spare_relay_the_wait();
  void on_missed_frame() { news_.set_has_missed_frame(true); }

  // Takes a message of small results, if those may go through the tree.
  bool send(pb::FromPeer& message, Time now);
  // Adds what must go with a direct message.
  void add_to(pb::FromPeer& message);
  // Whether a direct message is due.
  bool is_due(Time now);

 private:
  struct Child {
    bool is_open = false;
    bool is_awaited = false;
    std::size_t bytes = 0;  // among those gathered
  };
  struct Sent {
    pb::Relayed relayed;
    RoundId last_round;
  };

  Output& out_;
  Nonce key_;
  std::uint32_t number_ = 0;
  std::optional<LinkKey> relay_;
  bool is_attached_ = false;
  bool owes_word_ = false;
  std::uint64_t tree_number_ = 0;
  std::set<RoundId> tree_rounds_;  // whose results go through the tree
  std::uint64_t sequence_ = 0;
  std::deque<Sent> sent_;
  std::size_t sent_bytes_ = 0;
  pb::FromPeer news_;

  std::map<LinkKey, Child> children_;
  std::size_t awaited_ = 0;  // children
  bool awaits_own_ = false;
  Time gathered_since_ = never;
};

}  // namespace warmgrid::peer
