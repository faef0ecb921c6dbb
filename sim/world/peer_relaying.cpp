// The connections between simulated relays and their children. A partition loses their messages.
#include "sim/world/peer_host.hpp"

namespace warmgrid::sim {

using namespace peer;

void PeerHost::send_to(PeerHost& other, std::size_t bytes, Time& last_arrival, std::function<void()> arrive) {
  control_free = std::max(control_free, now()) + seconds(static_cast<double>(bytes) / line().up);
  last_arrival = std::max(last_arrival, control_free + line().latency + other.line().latency);
  other.after(last_arrival - now(), std::move(arrive));
}

std::string PeerHost::garbled(std::string bytes) {
  if (garbles_relayed && !bytes.empty()) bytes[network().random.below(bytes.size())] ^= 1;
  return bytes;
}

void PeerHost::dial_relay(const LinkKey& key, std::uint64_t attempt) {
  auto& relay = dynamic_cast<PeerHost&>(*network().members.at(key));
  after(6 * (line().latency + relay.line().latency), [this, &relay, key, attempt] {
    if (attempt != relay_attempt_) return;
    const auto place = relay.children_.find(credentials().link.key);
    if (!relay.is_awake() || relay.line().behind_nat || !Network::can_reach(*this, relay) ||
        place == relay.children_.end())
      return after(1s, [this, key, attempt] { dial_relay(key, attempt); });
    place->second = to_relay_ = std::make_shared<TreeLink>(TreeLink{this, &relay, relay.life()});
    relay.handle(event::ChildLink{place->first, true});
    handle(event::RelayLink{key, true});
  });
}

void PeerHost::cut_relay_link(bool tells_relay) {
  const std::shared_ptr<TreeLink> link = std::exchange(to_relay_, nullptr);
  if (!link) return;
  link->is_open = false;
  if (!tells_relay || link->relay->life() != link->relay_life) return;
  send_to(*link->relay, 0, link->last_up, [link, key = credentials().link.key] {
    const auto place = link->relay->children_.find(key);
    if (place != link->relay->children_.end() && place->second == link)
      link->relay->handle(event::ChildLink{key, false});
  });
}

void PeerHost::leave_tree(bool silently) {
  ++relay_attempt_;
  cut_relay_link(!silently);
  for (const auto& [key, link] : std::exchange(children_, {})) {
    if (!link || silently || !link->is_open) continue;
    send_to(*link->child, 0, link->last_down, [link, own = credentials().link.key] {
      if (link->child->to_relay_ != link) return;
      link->child->cut_relay_link(false);
      link->child->handle(event::RelayLink{own, false});
    });
  }
}

void PeerHost::act(action::DialRelay& dial) {
  cut_relay_link(true);
  ++relay_attempt_;
  if (dial.relay) dial_relay(dial.relay->key, relay_attempt_);
}

void PeerHost::act(action::AdmitChild& admit) {
  admit.is_admitted ? void(children_[admit.child]) : void(children_.erase(admit.child));
}

void PeerHost::act(action::ToRelay& message) {
  const std::shared_ptr<TreeLink> link = to_relay_;
  if (!link || link->relay->life() != link->relay_life || !Network::can_reach(*this, *link->relay)) return;
  send_to(*link->relay, message.bytes.size(), link->last_up,
          [link, key = credentials().link.key, bytes = message.bytes] {
            link->relay->handle(event::FromChild{key, link->relay->garbled(bytes)});
          });
}

void PeerHost::act(action::ToChildren& message) {
  // Where few signatures are checked, no frame may be forged.
  if (garbles_relayed && network().frames_per_check > 1) return;
  const auto bytes = std::make_shared<const std::string>(garbled(std::move(message.bytes)));
  for (const auto& [key, link] : children_) {
    if (!link || !link->is_open || !Network::can_reach(*this, *link->child)) continue;
    ++network().oracle.frames_relayed;
    send_to(*link->child, bytes->size(), link->last_down, [link, bytes] {
      if (link->is_open) link->child->handle(event::FromRelay{*bytes});
    });
  }
}

}  // namespace warmgrid::sim
