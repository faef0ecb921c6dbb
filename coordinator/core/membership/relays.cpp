#include "coordinator/core/membership/relays.hpp"

#include <cmath>

#include "protocol/messages/limits.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t least_own_group = 8;  // of peers behind one router, for a relay among them
constexpr Duration attaching_patience = 10s;
constexpr int most_misses = 2;  // in a row
constexpr int most_strikes = 3;
constexpr Duration barred_time = 10min;
constexpr Duration child_rest = 10s;

// Lower is better: near the coordinator, then on a fast line, then likely to stay.
auto merit_of(const Peer& peer) {
  return std::tuple{peer.round_trip() / 3ms, -std::ilogb(1 + peer.fetch_rate), -peer.mean_stay_hours()};
}

}  // namespace

void Relays::prepare(Peer& peer, pb::Welcome& welcome) {
  peer.tree = {
      .key =
          Nonce::from(hash_of(secret_.str() + std::to_string(++keys_made_)).view().substr(0, sizeof(Nonce)))
              .value(),
      .barred_until = peer.tree.barred_until};
  welcome.set_relay_key(peer.tree.key.str());
  welcome.set_peer_number(raw(peer.id));
}

Peer* Relays::admit(const Peer& bearer, pb::Relayed& relayed, Time now) {
  const PeerId id{relayed.sender()};
  if (index_of(id) >= members_.peers().size()) return nullptr;
  Peer& sender = members_[id];
  const bool is_own = id == bearer.id;
  if (!sender.connected() || relayed.sequence() <= sender.tree.sequence) return nullptr;
  if (!is_own) {
    std::optional<std::string> plain = decrypt(sender.tree.key, relayed.sequence(), relayed.message());
    if (!plain || relayed.sequence() != sender.tree.sequence + 1) return nullptr;
    relayed.set_message(std::move(*plain));
  }
  sender.tree.sequence = relayed.sequence();
  if (!is_own) {
    sender.tree.misses = 0;
  } else if (sender.tree.relay != no_peer && ++sender.tree.misses > most_misses) {
    on_failure(sender, now);
  }
  return &sender;
}

void Relays::on_message(Peer& peer, const pb::FromPeer& message, Time now) {
  if (peer.tree.relay == no_peer) return;
  peer.tree.sequence = std::max(peer.tree.sequence, message.sequence());
  out_.routes().on_confirmed(peer.connection, message.tree_number());
  if (message.has_attachment() &&
      message.attachment().relay() == members_[peer.tree.relay].identity.link_key.view()) {
    const bool is_attached = message.attachment().is_open();
    out_.routes().set_attached(peer.connection, is_attached);
    peer.tree.attach_by = is_attached ? never : now + attaching_patience;
    if (!is_attached) out_.catch_up(peer.connection);
  }
  if (message.has_missed_frame() && ++peer.tree.misses > most_misses) on_failure(peer, now);
}

void Relays::on_failure(Peer& child, Time now) {
  Peer& relay = members_[child.tree.relay];
  detach(child);
  child.tree.rests_until = now + child_rest;
  Relay& entry = relays_.at(relay.id);
  if (++entry.strikes < most_strikes && !entry.children.empty()) return;
  out_.log_of(relay.name(), "fails as a relay");
  relay.tree.barred_until = now + barred_time;
  dissolve(relay);
}

void Relays::on_peer_changed(Peer& peer) {
  if (peer.tree.relay != no_peer && !peer.stays()) detach(peer);
  if (!relays_.contains(peer.id)) return;
  if (!peer.stays()) return dissolve(peer);
  out_.routes().set_usable(peer.connection, !peer.standing.silent());
  if (!peer.standing.silent()) return;
  for (const PeerId child : relays_.at(peer.id).children) out_.catch_up(members_[child].connection);
}

bool Relays::may_relay(const Peer& peer, Time now) const {
  return peer.stays() && peer.listens() && !peer.has_slow_line() && !peer.standing.suspect() &&
         now >= peer.tree.barred_until;
}

void Relays::attach(Peer& child, Peer& relay, Time now) {
  relays_.at(relay.id).children.insert(child.id);
  child.tree.relay = relay.id;
  child.tree.misses = 0;
  child.tree.attach_by = now + attaching_patience;
  child.tree.detour =
      limits::relay_gathering + (relay.host == child.host ? Duration{} : 2 * relay.round_trip());
  out_.routes().add_child(child.connection, child.identity.link_key, relay.connection);
  members_.change_for(relay.id).set_add_child(child.identity.link_key.str());
  members_.introduce(relay, child);
  members_.change_for(child.id).set_relay(relay.identity.link_key.str());
}

void Relays::detach(Peer& child) {
  const Peer& relay = members_[std::exchange(child.tree.relay, no_peer)];
  relays_.at(relay.id).children.erase(child.id);
  child.tree.detour = {};
  if (relay.connected()) members_.change_for(relay.id).set_remove_child(child.identity.link_key.str());
  if (child.connected()) {
    out_.catch_up(child.connection);
    members_.change_for(child.id).set_relay("");
  }
  out_.routes().remove(child.connection);
}

void Relays::dissolve(Peer& relay) {
  for (const PeerId child : std::set(relays_.at(relay.id).children)) detach(members_[child]);
  relays_.erase(relay.id);
  out_.routes().remove(relay.connection);
}

// Peers behind one router stay together: under one of their own if they are many, and else under one relay.
void Relays::assign(std::vector<Peer*> idle, std::size_t fan_out, Time now) {
  std::ranges::sort(idle, {}, [](const Peer* peer) { return merit_of(*peer); });
  std::map<std::string_view, std::deque<Peer*>> groups;
  std::deque<Peer*> reachable;
  for (Peer* peer : idle) {
    groups[peer->host].push_back(peer);
    if (may_relay(*peer, now) && peer->address->has_port) reachable.push_back(peer);
  }
  const auto is_idle = [&](const Peer* peer) {
    return peer->tree.relay == no_peer && !relays_.contains(peer->id);
  };
  const auto promote = [&](std::deque<Peer*>& from) -> Peer* {
    const auto best =
        std::ranges::find_if(from, [&](const Peer* peer) { return is_idle(peer) && may_relay(*peer, now); });
    if (best == from.end()) return nullptr;
    relays_[(*best)->id] = {.is_public = (*best)->address->has_port};
    out_.routes().add_relay((*best)->connection);
    return *best;
  };
  const auto with_room = [&](std::string_view host) -> Peer* {
    for (const auto& [id, relay] : relays_) {
      if (relay.children.size() < fan_out && may_relay(members_[id], now) &&
          (host.empty() ? relay.is_public : members_[id].host == host))
        return &members_[id];
    }
    return nullptr;
  };
  // The best become relays first, lest they be taken as children.
  std::size_t room = 0;
  for (const auto& [id, relay] : relays_)
    room += relay.is_public ? fan_out - std::min(fan_out, relay.children.size()) : 0;
  std::size_t scattered = 0;
  for (const auto& [host, group] : groups) scattered += group.size() < least_own_group ? group.size() : 0;
  for (; room + 1 < scattered && promote(reachable) != nullptr;) room += fan_out + 1;

  for (auto& [host, group] : groups) {
    for (Peer* child : group) {
      if (!is_idle(child)) continue;
      Peer* relay = with_room(host);
      if (relay == nullptr && group.size() >= least_own_group) relay = promote(group);
      if (relay == nullptr) relay = with_room({});
      if (relay != nullptr && is_idle(child)) attach(*child, *relay, now);
    }
  }
}

void Relays::every_second(Time now) {
  std::size_t working = 0;
  std::vector<Peer*> idle;
  for (Peer& peer : members_.peers()) {
    if (!peer.stays() || (relays_.contains(peer.id) && peer.has_slow_line())) {
      if (peer.tree.relay != no_peer) detach(peer);
      if (relays_.contains(peer.id)) dissolve(peer);
    }
    if (peer.tree.relay != no_peer && now >= peer.tree.attach_by) on_failure(peer, now);
    working += peer.stays() ? 1 : 0;
  }
  if (4 * working < 3 * settings_.tree_peers) {
    while (!relays_.empty()) dissolve(members_[relays_.begin()->first]);
  }
  if (working < settings_.tree_peers) return;
  for (Peer& peer : members_.peers()) {
    if (peer.stays() && peer.tree.relay == no_peer && !relays_.contains(peer.id) &&
        now >= peer.tree.rests_until)
      idle.push_back(&peer);
  }
  const auto fan_out = static_cast<std::size_t>(2 * std::sqrt(static_cast<double>(working)));
  assign(std::move(idle), std::min(fan_out, limits::relay_children), now);
}

void Relays::check_invariants() const {
  std::size_t children = 0;
  for (const auto& [id, relay] : relays_) {
    invariant(members_[id].connected() && members_[id].tree.relay == no_peer,
              "a relay is here, and is no child");
    children += relay.children.size();
  }
  for (const Peer& peer : members_.peers()) {
    if (peer.tree.relay == no_peer) continue;
    invariant(peer.connected() && relays_.contains(peer.tree.relay), "a child is here, and so is its relay");
    --children;
  }
  invariant(children == 0, "relays list their children");
}

}  // namespace warmgrid::coordinator
