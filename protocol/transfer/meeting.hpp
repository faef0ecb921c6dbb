// Connects two peers that routers or firewalls keep from dialling each other.
//
// Each calls the origin from a new port. The origin tells both at once from which port it sees the other, and
// they dial each other from their own. That fails if a router gives each connection another port.
#pragma once

#include "protocol/link/tcp.hpp"
#include "protocol/transfer/frame.hpp"

namespace warmgrid::transfer {

class Meeting {
 public:
  enum class Side { caller, called };

  // Only the host of `other` is ever dialled. `done` is as for link::SimultaneousOpen.
  Meeting(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& origin, link::Endpoint other,
          Side side, std::function<void(Fd)> done);

 private:
  void ask(Side side);
  void on_reply(std::string_view message);
  void finish(Fd socket);

  link::Loop& loop_;
  link::Endpoint other_;
  std::function<void(Fd)> done_;
  link::BulkDialer to_origin_;  // stays open, so that the router keeps the port
  link::Timer give_up_{loop_, [this] { finish({}); }};
  std::optional<link::SimultaneousOpen> opening_;
};

// A link::BulkDialer that also asks for one meeting: at once if the peer's port is 0, and otherwise when that
// has not answered for a moment.
class PeerDialer {
 public:
  // With no `origin` it only dials. `on_opened`, `on_message` and `on_lost` are as there.
  PeerDialer(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& peer,
             const std::optional<link::Endpoint>& origin, link::Dialer::Handlers handlers);

  [[nodiscard]] link::BulkDialer& link() { return dialer_; }
  // Its meeting has not ended, or has given a connection that has yet to open.
  [[nodiscard]] bool is_meeting() const { return is_meeting_; }

 private:
  link::Dialer::Handlers watching(const link::Endpoint& peer, link::Dialer::Handlers handlers);

  bool is_meeting_;
  std::optional<Meeting> meeting_;
  link::Timer start_meeting_;
  link::BulkDialer dialer_;
};

}  // namespace warmgrid::transfer
