// Where peers can be reached, and who is told so.
#include "base/change.hpp"
#include "coordinator/core/membership/membership.hpp"
#include "protocol/messages/messages.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_own_addresses = 16;

std::optional<PeerAddress> read_address(const pb::Signed& proof) {
  pb::PeerAddress address;
  if (proof.ByteSizeLong() >= KiB || !parse(address, proof.payload())) return std::nullopt;
  return PeerAddress{address.host(), address.port() != 0, proof};
}

// Behind one router, it is that of its own which is most like one of the other's.
const PeerAddress& address_for(const Peer& peer, const Peer& dialer) {
  const PeerAddress* best = &*peer.address;
  std::ptrdiff_t longest = 0;
  for (const PeerAddress& own : peer.own_addresses) {
    for (const PeerAddress& theirs : dialer.own_addresses) {
      const std::ptrdiff_t shared = std::ranges::mismatch(own.host, theirs.host).in1 - own.host.begin();
      // What both have leads nowhere, as loopback does.
      if (peer.host != dialer.host || own.host == theirs.host || own.host.starts_with("fe80") ||
          shared <= longest)
        continue;
      longest = shared;
      best = &own;
    }
  }
  return *best;
}

}  // namespace

void Membership::take_addresses(Peer& peer, const pb::PeerHello& hello) {
  peer.introduced.clear();
  peer.address.reset();
  peer.own_addresses.clear();
  for (const pb::Signed& proof : hello.addresses()) {
    const std::optional<PeerAddress> address = read_address(proof);
    if (address && address->host == peer.host) peer.address = address;
    if (address && peer.own_addresses.size() < most_own_addresses) peer.own_addresses.push_back(*address);
  }
  if (peer.address) peer.own_addresses.clear();
  peer.is_behind_nat = !peer.address;
  peer.last_meeting.reset();
  peer.address_number = ++last_address_number_;
}

void Membership::take_outer_address(Peer& peer, const pb::Signed& proof) {
  const std::optional<PeerAddress> address = read_address(proof);
  if (!peer.is_behind_nat || !address || address->host != peer.host) return;
  peer.address = address;
  peer.last_meeting.reset();
  peer.address_number = ++last_address_number_;
}

void Membership::introduce(const Peer& other, Peer& peer) {
  if (!other.address || !update(peer.introduced[other.id], other.address_number)) return;
  pb::Change::Introduce& change = *change_for(peer.id).mutable_introduce();
  *change.mutable_peer() = other.record.chain();
  *change.mutable_address() = address_for(other, peer).proof;
}

void Membership::offer_source(const Peer& source, Peer& target, pb::Change::Fetch& fetch) {
  introduce(source, target);
  pb::Change::Permit& permit = *change_for(source.id).mutable_permit();
  permit.set_hash(fetch.blob().hash());
  permit.set_link_key(target.identity.link_key.str());
  fetch.add_sources(source.identity.link_key.str());
}

void Membership::call_to_meeting(const LinkKey& caller, const LinkKey& called) {
  if (!ids_.contains(caller) || !ids_.contains(called)) return;
  const Peer& one = peer_with(caller);
  Peer& other = peer_with(called);
  if (!one.active() || !other.active() || !one.introduced.contains(other.id)) return;
  introduce(one, other);
  change_for(other.id).set_meet(caller.str());
}

std::string_view Peer::path() const {
  if (!connected()) return "";
  if (!listens() || last_meeting == false) return "relayed";
  if (last_meeting) return "punched";
  return !is_behind_nat ? "direct" : address->has_port ? "mapped" : "untried";
}

}  // namespace warmgrid::coordinator
