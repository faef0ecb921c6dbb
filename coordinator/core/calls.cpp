#include "coordinator/core/calls.hpp"

#include "coordinator/core/status.hpp"
#include "protocol/change.hpp"
#include "protocol/errors.hpp"
#include "protocol/manifest.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr Duration poll_period = 20ms;  // at most this often, and only after a change
constexpr std::size_t most_waiters = 4096;
constexpr std::size_t most_datasets = 10'000;
constexpr std::size_t most_grants = 4096;

void check_put(const std::string& name, std::uint32_t replicas) {
  if (const auto problem = name_problem(name); !problem.empty())
    fail_input("\"{}\": {}", printable(name), problem);
  if (replicas < 1 || replicas > limits::replicas)
    fail_input("a dataset has 1 to {} replicas", limits::replicas);
}

void need_admin(const Identity& user) {
  if (user.role != pb::ROLE_ADMIN) fail("only an admin may do that, and {} is not one", user.name);
}

}  // namespace

pb::Reply Calls::done() {
  pb::Reply reply;
  reply.set_done(true);
  return reply;
}

pb::Reply Calls::progress(std::uint64_t done, std::uint64_t total) {
  pb::Reply reply;
  reply.mutable_progress()->set_done(done);
  reply.mutable_progress()->set_total(total);
  return reply;
}

Request* Calls::request_of(const Caller& caller) {
  Session* session = grid_.sessions.find(caller.session);
  if (session == nullptr) return nullptr;
  const auto request = session->requests.find(caller.number);
  return request != session->requests.end() && request->second.pending ? &request->second : nullptr;
}

void Calls::notify(const Caller& caller, pb::Reply reply) {
  reply.set_number(raw(caller.number));
  grid_.sessions.send(*grid_.sessions.find(caller.session), std::move(reply));
}

void Calls::answer(const Caller& caller, pb::Reply reply) {
  Request* request = request_of(caller);
  if (request == nullptr) return;
  request->pending = false;
  if (request->empty()) grid_.sessions.find(caller.session)->requests.erase(caller.number);
  notify(caller, std::move(reply));
}

bool Calls::attempt(const Caller& caller, const Attempt& attempt) {
  try {
    return request_of(caller) == nullptr || attempt();
  } catch (const Error& error) {
    answer(caller, failure_reply(caller.number, error));
    return true;
  }
}

void Calls::keep_trying(const Caller& caller, Attempt first) {
  if (attempt(caller, first)) return;
  if (waiters_.size() >= most_waiters) fail("the coordinator has too many calls waiting; try again later");
  waiters_.push_back({caller, std::move(first)});
}

Journal::Then Calls::answer_when_saved(const Caller& caller, pb::Reply reply) {
  return [this, caller, reply = std::move(reply)](const std::string& error) {
    attempt(caller, [&] {
      if (!error.empty()) fail("the coordinator could not save the change: {}", error);
      answer(caller, reply);
      return true;
    });
  };
}

void Calls::handle(Session& session, const pb::Call& call) {
  const Caller caller{session.key, RequestNumber{call.number()}};
  if (std::exchange(session.requests[caller.number].pending, true)) return;
  attempt(caller, [&] {
    route(session, caller, call);
    return true;
  });
}

void Calls::route(Session& session, const Caller& caller, const pb::Call& call) {
  const Identity& user = session.user;
  switch (call.kind_case()) {
    case pb::Call::kOpen:
      return keep_trying(caller, [this, caller, asked = call.open()] { return open(caller, asked); });
    case pb::Call::kOpenState:
    case pb::Call::kCheckpoint:
      return use_state(caller, call);
    case pb::Call::kPin:
      return pin(caller, call.pin());
    case pb::Call::kGrant:
      return grant(caller, user, call.grant());
    case pb::Call::kRoom:
      check_owner(user, call.room().name());
      session.dataset = call.room().name().substr(0, limits::name_bytes);
      return keep_trying(caller, [this, caller, asked = call.room()] { return room(caller, asked); });
    case pb::Call::kCommit:
      return keep_trying(caller,
                         [this, caller, user, asked = call.commit()] { return commit(caller, user, asked); });
    case pb::Call::kAwaitResident:
      return keep_trying(caller, [this, caller, id = VersionId{call.await_resident()}] {
        return await_resident(caller, id);
      });
    case pb::Call::kRemove:
      return remove(caller, user, call);
    case pb::Call::kStatus:
    case pb::Call::kEvents:
    case pb::Call::kMap:
      return look(session, caller, call);
    case pb::Call::kSetReplicas:
      return set_replicas(caller, user, call.set_replicas());
    case pb::Call::kCancel:
      return cancel_driver(caller, user, call.cancel());
    case pb::Call::kErrand:
      return send_errand(caller, call.errand());
    case pb::Call::kPutQueue:
    case pb::Call::kRemoveQueue:
      need_admin(user);
      [[fallthrough]];
    case pb::Call::kJob:
    case pb::Call::kAmend:
    case pb::Call::kListJobs:
    case pb::Call::kChangeJobs:
    case pb::Call::kJobDetails:
    case pb::Call::kPeek:
    case pb::Call::kPool:
      return grid_.jobs.handle(user, call, [this, caller](pb::Reply reply, const std::string& error) {
        if (error.empty()) return answer(caller, std::move(reply));
        answer_when_saved(caller, {})(error);
      });
    case pb::Call::kAdmit:
      need_admin(user);
      return grid_.members.roster().admit(call.admit(), answer_when_saved(caller, done()));
    case pb::Call::kKeys: {
      need_admin(user);
      pb::Reply reply;
      *reply.mutable_keys() = grid_.members.roster().describe();
      return answer(caller, std::move(reply));
    }
    case pb::Call::kRevoke:
      need_admin(user);
      return grid_.members.roster().revoke(call.revoke(), answer_when_saved(caller, done()));
    case pb::Call::kDrain:
      need_admin(user);
      return drain(caller, call.drain());
    case pb::Call::kPardon:
      need_admin(user);
      return pardon(caller, peer_named(call.pardon()));
    case pb::Call::kExpel:
      need_admin(user);
      return keep_trying(caller, [this, caller, name = call.expel()] { return expel(caller, name); });
    case pb::Call::KIND_NOT_SET:
      break;
  }
  fail("the coordinator does not know this call; upgrade it");
}

void Calls::look(const Session& session, const Caller& caller, const pb::Call& call) {
  pb::Reply reply;
  if (call.has_status()) *reply.mutable_status() = status_of(grid_, session.user);
  if (call.has_events()) *reply.mutable_events() = grid_.out.events_after(call.events());
  if (call.has_map()) *reply.mutable_map() = map_of(grid_, dataset_named(call.map()));
  answer(caller, std::move(reply));
}

void Calls::release(Session& session, RequestNumber number, Time now, Time keep_until) {
  auto found = session.requests.find(number);
  if (found != session.requests.end() && found->second.round) {
    grid_.rounds.cancel(*found->second.round, now);
    found = session.requests.find(number);
  }
  if (found == session.requests.end()) return;
  const Request& request = found->second;
  if (request.version) grid_.datasets.release(*request.version);
  if (request.state) grid_.states.release(session, number, keep_until);
  if (request.grant) grid_.grants.release(*request.grant);
  for (const Hash& blob : request.blobs) grid_.origin.release(blob, keep_until);
  session.requests.erase(found);
  std::erase_if(session.confinements, [](const auto& entry) { return entry.second.expired(); });
}

void Calls::flush(Time now) {
  now_ = now;
  due_ |= update(seen_epoch_, grid_.replicas.epoch());
  due_ |= update(seen_state_epoch_, grid_.states.epoch());
  due_ |= update(was_settling_, grid_.members.settling());
  if (waiters_.empty() || !due_) return;
  if (now < polled_ + poll_period) return grid_.out.wake_at(polled_ + poll_period);
  polled_ = now;
  due_ = false;
  waiters_.remove_if([&](const Waiter& waiter) { return attempt(waiter.caller, waiter.attempt); });
}

Version& Calls::dataset_named(const std::string& name) {
  Version* version = grid_.datasets.current(name);
  if (version == nullptr) {
    fail_input("there is no dataset \"{}\"; `warmgrid ls` lists them, and `warmgrid put` makes one",
               printable(name));
  }
  return *version;
}

void Calls::check_owner(const Identity& user, const std::string& name) {
  const Version* version = grid_.datasets.current(name);
  if (version != nullptr && user.role != pb::ROLE_ADMIN &&
      version->record.owner() != user.signing_key.view()) {
    fail("the dataset \"{}\" belongs to another user; only its owner or an admin may change it", name);
  }
}

void Calls::hold(const Caller& caller, VersionId version) {
  Request* request = request_of(caller);
  if (request == nullptr) return;
  ++grid_.datasets.find(version)->holds;
  if (request->version != version) request->confinement.reset();
  if (const auto earlier = std::exchange(request->version, version)) grid_.datasets.release(*earlier);
}

bool Calls::open(const Caller& caller, const pb::Call::Open& open) {
  Request& request = *request_of(caller);
  const VersionId wanted = request.version.value_or(VersionId{open.version()});
  Version* version = raw(wanted) == 0 ? &dataset_named(open.name()) : grid_.datasets.find(wanted);
  if (version == nullptr) fail("this version of \"{}\" has been replaced or removed", printable(open.name()));
  hold(caller, version->id);
  Session& session = *grid_.sessions.find(caller.session);
  session.dataset = version->dataset();
  if (open.peers() > 0) {
    if (grid_.members.settling()) return false;
    if (!request.confinement) request.confinement = session.confinements[version->id].lock();
    if (!request.confinement)
      request.confinement =
          std::make_shared<Confinement>(grid_.members, grid_.replicas, *version, open.peers());
    session.confinements[version->id] = request.confinement;
    if (!request.confinement->is_ready()) return false;
  }
  pb::Reply reply;
  reply.mutable_opened()->set_version(raw(version->id));
  // A driver that names the version is taking hold of it again, and has the manifest.
  if (open.version() == 0) *reply.mutable_opened()->mutable_manifest() = version->record.manifest();
  answer(caller, std::move(reply));
  return true;
}

void Calls::set_replicas(const Caller& caller, const Identity& user, const pb::Call::Room& asked) {
  check_put(asked.name(), asked.replicas());
  Version& version = dataset_named(asked.name());
  check_owner(user, asked.name());
  if (asked.replicas() > version.record.replicas() && !grid_.members.settling()) {
    const std::set<BlobRef> blobs(version.blobs.begin(), version.blobs.end());
    std::uint64_t bytes = 0;
    for (const BlobRef& blob : blobs) bytes += blob.size;
    const Placement::Room room = grid_.placement.room_for(asked.name(), asked.replicas(), blobs);
    if (bytes > room.bytes)
      fail("{}", too_big_message(asked.name(), bytes, asked.replicas(), room.bytes, room.peers));
  }
  grid_.datasets.set_replicas(version, asked.replicas(),
                              [this, caller, &version, by = user.name](const std::string& error) {
                                grid_.replicas.on_replicas_changed(version);
                                if (error.empty())
                                  grid_.out.log("{} set \"{}\" to {}", by, version.dataset(),
                                                count_of(version.record.replicas(), "replica"));
                                answer_when_saved(caller, done())(error);
                              });
}

void Calls::use_state(const Caller& caller, const pb::Call& call) {
  if (call.open_state().remove())
    return grid_.states.remove(grid_.sessions.find(caller.session)->user, call.open_state(),
                               answer_when_saved(caller, done()));
  const auto opened = [this, caller](const pb::Reply::State& state, const std::string& error) {
    pb::Reply reply;
    *reply.mutable_state() = state;
    if (Request* request = request_of(caller); request != nullptr && error.empty())
      request->state = StateId{state.id()};
    answer_when_saved(caller, reply)(error);
  };
  keep_trying(caller, [this, caller, call, opened, since = std::optional<std::uint64_t>()]() mutable {
    const Session& session = *grid_.sessions.find(caller.session);
    if (call.has_checkpoint())
      return grid_.states.checkpoint(session, call.checkpoint(), since) && (answer(caller, done()), true);
    const Version* data = grid_.datasets.find(VersionId{call.open_state().version()});
    if (data == nullptr)
      fail("this version of the dataset has been replaced or removed, and its states with it");
    return grid_.states.open(session, caller.number, call.open_state(), *data, since, opened);
  });
}

void Calls::pin(const Caller& caller, const pb::BlobRef& blob) {
  const auto ref = BlobRef::from(blob);
  if (!ref) fail_input("a blob has at most {}", format_size(limits::blob_bytes));
  if (auto& held = request_of(caller)->blobs; held.empty()) grid_.origin.hold(held.emplace_back(ref->hash));
  pb::Reply reply;
  reply.set_present(grid_.origin.has(*ref));
  answer(caller, std::move(reply));
}

void Calls::grant(const Caller& caller, const Identity& user, const pb::GrantProof& proof) {
  Request& request = *request_of(caller);
  if (!request.grant) {
    if (proof.ByteSizeLong() > 2 * limits::inline_bytes) fail("the grant is malformed");
    const Grant grant = verify_grant(grid_.id, proof);
    if (grant.user.signing_key != user.signing_key) fail("the grant is signed by another user");
    if (grid_.grants.size() >= most_grants)
      fail("the grid already has {} grants in use, which is the limit", most_grants);
    request.grant = grid_.grants.open(grant.dataset, proof);
    grid_.origin.hold(request.blobs.emplace_back(grant.app.hash));
  }
  answer(caller, done());
}

bool Calls::room(const Caller& caller, const pb::Call::Room& room) {
  check_put(room.name(), room.replicas());
  if (grid_.members.settling()) return false;
  const Placement::Room found = grid_.placement.room_for(room.name(), room.replicas(), {});
  pb::Reply reply;
  reply.mutable_room()->set_bytes(found.bytes);
  reply.mutable_room()->set_peers(found.peers);
  if (const Version* version = grid_.datasets.current(room.name())) {
    reply.mutable_room()->set_previous_shard_size(version->record.manifest().shard_size());
  }
  answer(caller, std::move(reply));
  return true;
}

void Calls::check_room(const std::string& name, std::uint32_t replicas, std::set<BlobRef> blobs) {
  // A version that a driver holds keeps its room, but shares its unchanged shards with the new one.
  const bool held = std::ranges::any_of(grid_.datasets.versions(), [&](const auto& entry) {
    return entry.second.dataset() == name && entry.second.holds > 0;
  });
  if (held)
    std::erase_if(blobs, [&](const BlobRef& blob) { return grid_.replicas.find(blob.hash) != nullptr; });
  std::uint64_t bytes = 0;
  for (const BlobRef& blob : blobs) bytes += blob.size;
  const Placement::Room room = grid_.placement.room_for(held ? "" : name, replicas, blobs);
  if (bytes <= room.bytes) return;
  fail("{}{}", too_big_message(name, bytes, replicas, room.bytes, room.peers),
       held ? " (a running driver still holds its earlier version)" : "");
}

bool Calls::commit(const Caller& caller, const Identity& user, const pb::Call::Commit& commit) {
  const std::string& name = commit.name();
  check_put(name, commit.replicas());
  check_owner(user, name);
  if (const auto problem = manifest_problem(commit.manifest()); !problem.empty()) {
    fail_input("cannot store \"{}\": {}", name, problem);
  }
  std::set<BlobRef> blobs;
  for (const pb::ShardEntry& shard : commit.manifest().shards())
    blobs.insert(BlobRef::from(shard.blob()).value());
  if (!std::ranges::all_of(blobs, [&](const BlobRef& blob) { return grid_.origin.has(blob); })) {
    fail("the coordinator lost a shard of \"{}\" while it was being put; put it again", name);
  }

  pb::Reply reply;
  const Version* current = grid_.datasets.current(name);
  if (current != nullptr && current->record.replicas() == commit.replicas() &&
      current->record.manifest().SerializeAsString() == commit.manifest().SerializeAsString()) {
    hold(caller, current->id);
    reply.set_committed(raw(current->id));
    answer(caller, std::move(reply));
    return true;
  }
  if (commit.replaces() != 0 &&
      (current == nullptr || raw(current->id) != commit.replaces() || grid_.datasets.is_committing(name)))
    fail("\"{}\" has changed meanwhile, so nothing was added to it; try again", name);
  if (grid_.members.settling()) return false;
  if (current == nullptr && grid_.datasets.names().size() >= most_datasets) {
    fail("the grid already has {} datasets, which is the limit; remove one", most_datasets);
  }
  check_room(name, commit.replicas(), std::move(blobs));

  pb::VersionRecord record;
  record.set_dataset(name);
  record.set_owner(current != nullptr ? current->record.owner() : user.signing_key.str());
  record.set_replicas(commit.replicas());
  *record.mutable_manifest() = commit.manifest();
  grid_.datasets.commit(std::move(record), [this, caller, reply, name, by = user.name](
                                               VersionId id, const std::string& error) mutable {
    if (error.empty()) hold(caller, id);
    if (error.empty()) grid_.out.log("{} put \"{}\"", by, name);
    reply.set_committed(raw(id));
    answer_when_saved(caller, reply)(error);
  });
  return true;
}

bool Calls::await_resident(const Caller& caller, VersionId id) {
  const Version* version = grid_.datasets.find(id);
  if (version == nullptr) fail("the dataset was replaced or removed while it was being loaded");
  std::uint64_t loaded = 0;
  std::uint64_t total = 0;
  bool moving = grid_.members.settling();
  for (const BlobRef& blob : version->blobs) {
    const Shard& shard = grid_.replicas.at(blob.hash);
    const std::uint32_t live = grid_.replicas.live_copies(shard);
    moving |=
        live < version->record.replicas() && grid_.placement.is_moving(shard, Copy::resident, live == 0);
    loaded += blob.size * live;
    total += blob.size * std::max<std::size_t>(shard.holders.size(), 1);
  }
  if (moving) {
    notify(caller, progress(loaded, total));
    return false;
  }
  pb::Reply reply;
  reply.set_min_replicas(min_replicas(grid_, *version));
  answer(caller, std::move(reply));
  return true;
}

void Calls::remove(const Caller& caller, const Identity& user, const pb::Call& call) {
  // The first attempt may have succeeded without its answer getting through.
  if (call.resent() && grid_.datasets.current(call.remove()) == nullptr) return answer(caller, done());
  check_owner(user, dataset_named(call.remove()).dataset());
  grid_.out.log("{} is removing \"{}\"", user.name, call.remove());
  grid_.datasets.remove(call.remove(), answer_when_saved(caller, done()));
}

}  // namespace warmgrid::coordinator
