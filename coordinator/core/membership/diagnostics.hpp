// Passes users' diagnostics to peers, and the reports back.
#pragma once

#include "base/errors.hpp"
#include "coordinator/core/membership/membership.hpp"
#include "protocol/messages/limits.hpp"

namespace warmgrid::coordinator {

class Diagnostics {
 public:
  using Then = std::function<void(const pb::DiagnosticReport&)>;

  explicit Diagnostics(Membership& members) : members_(members) {}

  // `then` is called once, with an error if the peer goes or takes too long.
  void send(Peer& peer, const pb::Call::Diagnose& asked, const Peer* partner, Time now, Then then) {
    if (asked.bytes() > limits::ping_bytes)
      fail_input("a message has at most {}", format_size(limits::ping_bytes));
    for (const Peer* player : {&std::as_const(peer), partner}) {
      if (player != nullptr && !player->connected()) fail("{} is not connected", player->name());
      if (player != nullptr && player->paused() && asked.bytes() > 0) fail("{} is paused", player->name());
    }
    if (partner != nullptr && !partner->listens()) fail("{} accepts no connections", partner->name());
    if (partner != nullptr) members_.introduce(*partner, peer);
    pb::DiagnosticRequest& diagnostic = open(peer, now, std::move(then));
    if (asked.ping_pong()) diagnostic.mutable_ping_pong()->set_bytes(asked.bytes());
    if (asked.ping_pong() && partner != nullptr) {
      pb::PingPong& game = *diagnostic.mutable_ping_pong();

      game.set_link_key(partner->identity.link_key.str());
      pb::Change::Permit& permit = *members_.change_for(partner->id).mutable_permit();
      permit.set_hash(Hash{}.str());
      permit.set_link_key(peer.identity.link_key.str());
    }
  }

  // The caller says what the diagnostic is.
  pb::DiagnosticRequest& open(const Peer& peer, Time now, Then then) {
    if (open_.size() >= most_open)
      fail("the coordinator has too many diagnostics under way; try again later");
    if (!peer.connected()) fail("{} is not connected", peer.name());
    open_[++last_id_] = {peer.id, peer.connection, now + patience, std::move(then)};
    pb::DiagnosticRequest& diagnostic = *members_.change_for(peer.id).mutable_diagnostic();
    diagnostic.set_id(last_id_);
    return diagnostic;
  }

  void on_report(PeerId peer, const pb::DiagnosticReport& report) {
    const auto diagnostic = open_.find(report.id());
    if (diagnostic == open_.end() || diagnostic->second.peer != peer ||
        report.ByteSizeLong() >
            limits::error_text_bytes + std::min(report.piece().size(), limits::chunk_bytes))
      return;
    open_.extract(diagnostic).mapped().then(report);
  }

  void every_second(Time now) {
    std::erase_if(open_, [&](const auto& entry) {
      const Open& diagnostic = entry.second;
      const bool here = members_[diagnostic.peer].connected() &&
                        members_[diagnostic.peer].connection == diagnostic.connection;
      if (here && now < diagnostic.deadline) return false;
      pb::DiagnosticReport report;
      report.set_error(here ? "it does not answer" : "its connection broke");
      diagnostic.then(report);
      return true;
    });
  }

 private:
  static constexpr std::size_t most_open = 1024;
  static constexpr Duration patience = 20s;

  struct Open {
    PeerId peer{};
    ConnectionId connection{};
    Time deadline;
    Then then;
  };

  Membership& members_;
  std::map<std::uint64_t, Open> open_;
  std::uint64_t last_id_ = 0;
};

}  // namespace warmgrid::coordinator
