#include "coordinator/core/status.hpp"

#include "protocol/manifest.hpp"

namespace warmgrid::coordinator {
namespace {

const char* state_of(const Peer& peer, const Replicas::Load& load) {
  if (!peer.connected()) return "gone";
  if (peer.record.quarantined()) return "quarantined";
  if (peer.paused()) return "paused";
  if (peer.suspect) return "suspect";
  if (peer.leaving) return "leaving";
  if (peer.record.draining()) return load.shards.empty() ? "drained" : "draining";
  return peer.benched ? "benched" : "ready";
}

void describe(Grid& grid, const Peer& peer, pb::PeerStatus& status) {
  const Replicas::Load& load = grid.replicas.load(peer.id);
  status.set_name(peer.name());
  status.set_state(state_of(peer, load));
  status.set_note(peer.paused() ? peer.vitals.paused() : peer.note);
  status.set_host(peer.host);
  *status.mutable_facts() = peer.facts;
  *status.mutable_vitals() = peer.vitals;
  status.set_tasks(peer.tasks_done);
  status.set_speed(peer.speed);
  if (!peer.connected()) return;
  for (const Hash& hash : load.shards) {
    Shard& shard = *grid.replicas.find(hash);
    const Copy copy = shard.holder(peer.id)->copy;
    if (copy >= Copy::stored) status.set_shards(status.shards() + 1);
    if (copy >= Copy::resident) status.set_resident_bytes(status.resident_bytes() + shard.blob.size);
  }
}

void describe(const Grid& grid, const Version& version, pb::DatasetStatus& status) {
  const pb::Manifest& manifest = version.record.manifest();
  status.set_name(version.dataset());
  status.set_version(raw(version.id));
  status.set_format(manifest.format());
  *status.mutable_layout() = manifest.layout();
  status.set_bytes(total_bytes(manifest));
  status.set_rows(total_rows(manifest));
  status.set_shards(manifest.shards_size());
  status.set_replicas(version.record.replicas());
  status.set_min_replicas(min_replicas(grid, version));
  status.set_missing_at_origin(static_cast<std::uint32_t>(std::ranges::count_if(
      version.blobs, [&](const BlobRef& blob) { return !grid.origin.has(blob.hash); })));
}

}  // namespace

std::uint32_t min_replicas(const Grid& grid, const Version& version) {
  std::uint32_t least = std::numeric_limits<std::uint32_t>::max();
  for (const BlobRef& blob : version.blobs)
    least = std::min(least, grid.replicas.live_copies(grid.replicas.at(blob.hash)));
  return least;
}

pb::Status status_of(Grid& grid) {
  pb::Status status;
  for (const Peer& peer : grid.members.peers()) {
    if (peer.presence != Peer::Presence::expelled) describe(grid, peer, *status.add_peers());
  }
  // Shorter names first, so that "peer-10" follows "peer-9".
  std::sort(status.mutable_peers()->pointer_begin(), status.mutable_peers()->pointer_end(),
            [](const pb::PeerStatus* a, const pb::PeerStatus* b) {
              return std::pair(a->name().size(), a->name()) < std::pair(b->name().size(), b->name());
            });
  for (const auto& [name, id] : grid.datasets.names())
    describe(grid, *grid.datasets.find(id), *status.add_datasets());
  status.set_settling(grid.members.settling());
  status.set_drivers(static_cast<std::uint32_t>(grid.sessions.all().size()));
  status.set_tasks(grid.rounds.tasks_done());
  status.set_backup_tasks(grid.dispatcher.backups());
  status.set_bytes_sent(grid.traffic.sent);
  status.set_bytes_received(grid.traffic.received);
  // In a very large pool the details give way, so that the whole still fits in a message.
  if (status.ByteSizeLong() > limits::message_bytes - MiB) {
    for (pb::PeerStatus& peer : *status.mutable_peers()) {
      peer.clear_note();
      peer.mutable_vitals()->clear_workers();
      peer.mutable_vitals()->clear_paused();
      peer.mutable_facts()->clear_machine();
    }
  }
  return status;
}

}  // namespace warmgrid::coordinator
