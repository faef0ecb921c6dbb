#include "coordinator/core/membership.hpp"

#include "protocol/errors.hpp"
#include "protocol/messages.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_members = 50'000;
constexpr std::uint32_t most_cpus = 256;
constexpr std::uint64_t most_budget = 1ULL << 44;

std::string key_of(const Identity& identity) { return "member/" + identity.link_key.hex(); }

}  // namespace

double Peer::weight() const {
  // A peer with no record is taken to stay for a working day. One that stays an hour counts half.
  const double hours =
      (static_cast<double>(record.seconds_up()) / 3600 + 8) / (static_cast<double>(record.departures()) + 1);
  return std::max(1.0, static_cast<double>(capacity())) * hours / (hours + 1);
}

Membership::Membership(const Settings& settings, const Credentials& credentials, const Records& catalog,
                       Journal& journal, Outbox& out, Time now)
    : settings_(settings), grid_(credentials.grid), journal_(journal), out_(out) {
  if (const auto founder = verify_chain(grid_, credentials.stored.founder());
      founder && founder->may_drive()) {
    add(*founder, {}, now);
  }
  for_each_record(catalog, "member/", [&](const std::string& key, const std::string& value) {
    pb::MemberRecord record;
    const auto identity = parse(record, value) ? verify_chain(grid_, record.chain()) : std::nullopt;
    if (!identity) fail("the catalog's member {} does not belong to this coordinator's grid", key);
    add(*identity, record, now);
  });
  begin_settling(now);
}

void Membership::add(const Identity& identity, const pb::MemberRecord& record, Time now) {
  const auto [member, is_new] = members_.try_emplace(identity.link_key, Member{identity});
  if (!is_new) return;
  out_.add(action::Admit{identity.link_key});
  if (identity.role != pb::ROLE_PEER) return;
  member->second.peer = PeerId(peers_.size());
  peers_.push_back({.id = member->second.peer,
                    .identity = identity,
                    .record = record,
                    .presence = record.expected() ? Peer::Presence::away : Peer::Presence::absent,
                    .since = now});
  if (record.expected()) ++unreported_;
}

const Identity* Membership::identify(const LinkKey& key) const {
  const auto member = members_.find(key);
  return member == members_.end() ? nullptr : &member->second.identity;
}

Peer* Membership::peer_named(std::string_view name) {
  const auto peer = std::ranges::find_if(peers_, [&](const Peer& other) {
    return other.name() == name && other.presence != Peer::Presence::expelled;
  });
  return peer == peers_.end() ? nullptr : &*peer;
}

void Membership::admit(const pb::Chain& chain, Journal::Then then) {
  const auto identity = verify_chain(grid_, chain);
  if (!identity || (!identity->may_drive() && identity->role != pb::ROLE_PEER)) {
    fail_input("that is not the certificate of a user or a peer of this grid");
  }
  if (members_.contains(identity->link_key)) return then("");
  if (identity->role == pb::ROLE_PEER && peer_named(identity->name) != nullptr) {
    fail_input("another peer is already named \"{}\"", identity->name);
  }
  if (members_.size() >= most_members)
    fail("the grid already has {} members, which is the limit", most_members);
  pb::MemberRecord record;
  *record.mutable_chain() = chain;
  journal_.write({{key_of(*identity), record.SerializeAsString()}},
                 [this, identity, record, then = std::move(then)](const std::string& error) {
                   if (error.empty()) add(*identity, record, {});
                   then(error);
                 });
}

void Membership::save(const Peer& peer, Journal::Then then) {
  journal_.write({{key_of(peer.identity), peer.record.SerializeAsString()}}, std::move(then));
}

void Membership::on_joined(Peer& peer, ConnectionId connection, const std::string& host,
                           const pb::PeerFacts& facts, Time now) {
  if (peer.presence == Peer::Presence::away && !peer.reported) --unreported_;
  peer.presence = Peer::Presence::connected;
  peer.since = peer.last_heard = now;
  peer.reported = true;
  peer.connection = connection;
  peer.host = host;
  peer.unacknowledged_bytes = 0;
  peer.note.clear();

  // Copied field by field, so that nothing unbounded that a peer says is kept.
  peer.facts.set_cpus(std::clamp(facts.cpus(), 1U, most_cpus));
  peer.facts.set_memory(std::min(facts.memory(), most_budget));
  peer.facts.set_disk(std::min(facts.disk(), most_budget));
  peer.facts.set_machine(facts.machine().substr(0, sizeof(Hash)));
  peer.facts.set_transfer_port(static_cast<std::uint16_t>(facts.transfer_port()));
  peer.facts.set_pid(facts.pid());
  peer.facts.set_sandboxed(facts.sandboxed());
  if (!peer.record.expected()) {
    peer.record.set_expected(true);
    save(peer);
  }
}

void Membership::on_lost(Peer& peer, Time now) {
  const auto stayed = std::chrono::duration_cast<std::chrono::seconds>(now - peer.since);
  peer.record.set_seconds_up(peer.record.seconds_up() + stayed.count());
  if (!settling()) peer.record.set_departures(peer.record.departures() + 1);
  save(peer);
  peer.presence = Peer::Presence::away;
  peer.since = now;
  peer.suspect = peer.silent = peer.leaving = peer.benched = peer.full = false;
  peer.vitals.clear_workers();
}

void Membership::write_off(Peer& peer) {
  if (!peer.reported) --unreported_;
  peer.presence = Peer::Presence::absent;
  peer.record.set_expected(false);
  save(peer);
}

void Membership::expel(Peer& peer, Journal::Then then) {
  if (peer.presence == Peer::Presence::away) write_off(peer);
  peer.presence = Peer::Presence::expelled;
  members_.erase(peer.identity.link_key);
  out_.add(action::Admit{peer.identity.link_key, false});
  journal_.write({{key_of(peer.identity), std::nullopt}}, std::move(then));
}

void Membership::begin_settling(Time now) {
  settling_since_ = now;
  settling_until_ = now + settings_.settling;
}

void Membership::end_settling_if_due(Time now) {
  if (!settling()) return;
  // What waited in a socket during a stall proves nothing about the peer: it may have hung up since.
  const bool awaited = std::ranges::any_of(peers_, [&](const Peer& peer) {
    if (peer.presence == Peer::Presence::away) return !peer.reported || peer.since >= settling_since_;
    return peer.connected() && peer.since < settling_since_ && peer.last_heard < settling_since_ + 1s;
  });
  if (awaited && now < *settling_until_) return out_.wake_at(*settling_until_);
  settling_until_.reset();
}

}  // namespace warmgrid::coordinator
