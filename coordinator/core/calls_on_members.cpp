// The calls that act on a peer, or on another driver.
#include "coordinator/core/calls.hpp"
#include "coordinator/core/status.hpp"
#include "protocol/errors.hpp"

namespace warmgrid::coordinator {

Peer& Calls::peer_named(const std::string& name) {
  Peer* peer = grid_.members.peer_named(name);
  if (peer == nullptr) fail_input("there is no peer \"{}\"; `warmgrid status` lists them", printable(name));
  return *peer;
}

void Calls::pardon(const Caller& caller, Peer& peer) {
  peer.record.set_quarantined(false);
  peer.note.clear();
  grid_.out.log_of(peer.name(), "is pardoned");
  grid_.placement.on_peer_changed(peer.id);
  grid_.placement.offer_share(peer.id, grid_.out.now());
  grid_.members.save(peer, answer_when_saved(caller, done()));
}

void Calls::drain(const Caller& caller, const pb::Call::Drain& drain) {
  Peer* peer = &peer_named(drain.peer());
  peer->record.set_draining(!drain.undo());
  grid_.out.log_of(peer->name(), "{}", drain.undo() ? "takes shards again" : "is being drained");
  grid_.placement.on_peer_changed(peer->id);
  if (drain.undo()) {
    grid_.placement.offer_share(peer->id, grid_.out.now());
    return grid_.members.save(*peer, answer_when_saved(caller, done()));
  }
  const std::size_t held = grid_.replicas.load(peer->id).shards.size();
  grid_.members.save(*peer, [this, caller, held, id = peer->id](const std::string& error) {
    if (!error.empty()) return answer_when_saved(caller, {})(error);
    attempt(caller, [&] {
      keep_trying(caller, [this, caller, id, held] { return await_drained(caller, id, held); });
      return true;
    });
  });
}

bool Calls::expel(const Caller& caller, const std::string& name) {
  Peer* peer = grid_.members.peer_named(name);
  if (peer == nullptr) {
    answer(caller, done());
    return true;
  }
  if (peer->connected()) return false;
  grid_.expel(*peer, answer_when_saved(caller, done()));
  return true;
}

bool Calls::await_drained(const Caller& caller, PeerId peer, std::size_t held) {
  const Peer& drained = grid_.members[peer];
  if (!drained.record.draining()) fail("{} was put back to work while it was draining", drained.name());
  std::uint32_t left = 0;
  bool moving = grid_.members.settling();
  for (const Hash& hash : grid_.replicas.load(peer).shards) {
    const Shard& shard = grid_.replicas.at(hash);
    if ((!drained.active() || drained.record.quarantined()) &&
        grid_.replicas.live_copies(shard) >= shard.replicas)
      continue;
    ++left;
    moving |= grid_.placement.is_moving(shard, Copy::warm);
  }
  if (moving) {
    notify(caller, progress(held - std::min<std::size_t>(left, held), held));
    return false;
  }
  pb::Reply reply;
  reply.set_stranded_shards(left);
  answer(caller, std::move(reply));
  return true;
}

void Calls::send_errand(const Caller& caller, const pb::Call::Errand& errand) {
  const Peer* partner = errand.partner().empty() ? nullptr : &peer_named(errand.partner());
  grid_.errands.send(peer_named(errand.peer()), errand, partner, grid_.out.now(),
                     [this, caller](const pb::ErrandReport& report) {
                       pb::Reply reply;
                       *reply.mutable_errand_report() = report;
                       answer(caller, std::move(reply));
                     });
}

void Calls::cancel_driver(const Caller& caller, const Identity& user, const std::string& id) {
  auto& all = grid_.sessions.all();
  const auto found = std::ranges::find(all, id, [](const auto& entry) { return public_id(entry.second); });
  if (found == all.end()) fail_input("that driver has ended");
  Session& session = found->second;
  if (user.role != pb::ROLE_ADMIN && session.user != user)
    fail("only an admin may cancel another user's driver");
  grid_.out.log("{} cancelled {}'s {}", user.name, session.user.name, printable(session.program));
  grid_.rounds.cancel_all(session, user.name, grid_.out.now());
  answer(caller, done());
}

}  // namespace warmgrid::coordinator
