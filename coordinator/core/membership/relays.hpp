// In a large pool, some peers pass whole rounds on to others, and gather their results. This chooses them,
// checks what they pass up, and replaces those that fail.
#pragma once

#include "coordinator/core/membership/membership.hpp"

namespace warmgrid::coordinator {

class Relays {
 public:
  Relays(const Settings& settings, Membership& members, Outbox& out, const Hash& secret)
      : settings_(settings), members_(members), out_(out), secret_(secret) {}

  // For the peer's welcome: what it needs to send results through a relay.
  void prepare(Peer& peer, pb::Welcome& welcome);
  // The sender, if the message is genuine and its turn has come. The message is then in the clear.
  Peer* admit(const Peer& bearer, pb::Relayed& relayed, Time now);
  // After its relayed messages.
  void on_message(Peer& peer, const pb::FromPeer& message, Time now);
  // Its presence, or one of its flags, has changed.
  void on_peer_changed(Peer& peer);
  void every_second(Time now);
  void check_invariants() const;

 private:
  struct Relay {
    std::set<PeerId> children = {};
    int strikes = 0;  // children that it has failed
    bool is_public;   // otherwise it serves only those behind its own router
  };

  [[nodiscard]] bool may_relay(const Peer& peer, Time now) const;
  void assign(std::vector<Peer*> idle, std::size_t fan_out, Time now);
  void attach(Peer& child, Peer& relay, Time now);
  void detach(Peer& child);
  void dissolve(Peer& relay);
  void on_failure(Peer& child, Time now);

  const Settings& settings_;
  Membership& members_;
  Outbox& out_;
  Hash secret_;
  std::uint64_t keys_made_ = 0;
  std::map<PeerId, Relay> relays_;
};

}  // namespace warmgrid::coordinator
