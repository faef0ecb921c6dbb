// A child's connection to its relay, on the agent's loop.
#pragma once

#include "peer/core/effects/interface.hpp"
#include "protocol/transfer/meeting.hpp"

namespace warmgrid::peer {

class RelayLink {
 public:
  RelayLink(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& relay,
            const link::Endpoint& origin, std::function<void(const Event&)> emit)
      : relay_(relay.key),
        emit_(std::move(emit)),
        dialer_(loop, keys, relay, origin,
                {.on_opened = [this] { send_as(transfer::Request::ATTACH, {}); },
                 .on_message = std::bind_front(&RelayLink::on_message, this),
                 .on_lost = [this](link::Dialer::Loss) { emit_(event::RelayLink{relay_, false}); }}) {}

  void send(std::string_view bytes) { send_as(transfer::Request::PASS_UP, bytes); }

 private:
  void send_as(transfer::Request::Kind kind, std::string_view bytes) {
    dialer_.link().send(transfer::head_of(transfer::request_for(kind, {})), bytes);
  }

  // The first answers the request to attach.
  void on_message(std::string_view message) {
    transfer::Reply reply;
    const auto bytes = transfer::decode(message, reply);
    if (!bytes || reply.status() != transfer::Reply::OK) return dialer_.link().redial();
    bytes->empty() ? emit_(event::RelayLink{relay_, true}) : emit_(event::FromRelay{*bytes});
  }

  LinkKey relay_;
  std::function<void(const Event&)> emit_;
  transfer::PeerDialer dialer_;
};

}  // namespace warmgrid::peer
