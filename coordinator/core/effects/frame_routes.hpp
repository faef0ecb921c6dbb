// Which way a frame of whole rounds takes to each peer: through a relay, or directly.
//
// A peer must apply its frames in the order of their signing, though they come by two ways. So tree frames
// form a chain. Whatever goes directly to a member follows a copy of the tree frames that it may lack, and
// after that it gets the next tree frame directly too.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "protocol/messages/ids.hpp"
#include "protocol/messages/peer.pb.h"

namespace warmgrid::coordinator {

class FrameRoutes {
 public:
  using Bytes = std::shared_ptr<const std::string>;

  void add_relay(ConnectionId relay) { relays_[relay] = true; }
  // While it is not, its children get their frames directly.
  void set_usable(ConnectionId relay, bool is_usable) { relays_.at(relay) = is_usable; }
  void add_child(ConnectionId child, const LinkKey& key, ConnectionId relay);
  void set_attached(ConnectionId child, bool is_attached);
  // Of a relay, after its children.
  void remove(ConnectionId peer);
  void on_confirmed(ConnectionId child, std::uint64_t tree_number);
  void on_round_ended(RoundId round);

  // The copies to send ahead of a direct message. With `has_frame`, that message changes what later frames
  // mean.
  std::vector<Bytes> catch_up(ConnectionId peer, bool has_frame);
  [[nodiscard]] bool has_tree() const { return !children_.empty(); }
  // Its relay, or itself. A tree frame may have another form for each.
  [[nodiscard]] ConnectionId branch_of(ConnectionId peer) const;
  [[nodiscard]] std::uint64_t last_number() const { return last_number_; }

  struct Forms {
    Bytes common;
    std::map<ConnectionId, Bytes> by_branch = {};

    [[nodiscard]] const Bytes& of(ConnectionId branch) const {
      const auto own = by_branch.find(branch);
      return own != by_branch.end() ? own->second : common;
    }
  };
  struct Route {
    bool is_for_children = false;
    std::vector<ConnectionId> direct;  // relays included
  };
  // Makes it the next tree frame, unless that would not pay. Call catch_up() for each direct one, and then
  // log().
  std::optional<Route> route(pb::Frame& frame, const std::vector<ConnectionId>& peers, RoundId first_round);
  void log(const std::vector<RoundId>& rounds, const Route& route, Forms forms);

 private:
  struct Child {
    std::uint64_t key;  // its prefix
    ConnectionId relay;
    std::uint64_t has = 0;  // the tree frames up to this one, or does not need them
    bool is_attached = false;
  };
  struct Logged {
    Forms forms;
    std::size_t rounds;  // that have not ended
  };

  [[nodiscard]] bool is_reached(const Child& child) const {
    return child.is_attached && relays_.at(child.relay);
  }

  std::map<ConnectionId, bool> relays_;
  std::unordered_map<ConnectionId, Child> children_;
  std::map<ConnectionId, std::uint64_t> addressed_;  // since the last tree frame, with their keys' prefixes
  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, Logged> log_;
  std::map<RoundId, std::uint64_t> numbers_;  // of the rounds' frames
};

}  // namespace warmgrid::coordinator
