// The calls that put, open, change and remove a dataset.
#include "coordinator/core/calls.hpp"
#include "coordinator/core/status.hpp"
#include "protocol/errors.hpp"
#include "protocol/manifest.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_datasets = 10'000;

void check_put(const std::string& name, std::uint32_t replicas) {
  if (const auto problem = name_problem(name); !problem.empty())
    fail_input("\"{}\": {}", printable(name), problem);
  if (replicas < 1 || replicas > limits::replicas)
    fail_input("a dataset has 1 to {} replicas", limits::replicas);
}

}  // namespace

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

bool Calls::room(const Caller& caller, const pb::Call::Room& room, Time give_up_at) {
  check_put(room.name(), room.replicas());
  if (grid_.members.settling()) return false;
  const Placement::Room found = grid_.placement.room_for(room.name(), room.replicas(), {});
  if (found.peers == 0 && grid_.out.now() < give_up_at) return false;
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
