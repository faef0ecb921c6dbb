#include "peer/core/held_shards.hpp"

namespace warmgrid::peer {

void HeldShards::open(const pb::Change::OpenVersion& open) {
  const Slice::Version* known = the_.slice.version(VersionId{open.version()});
  const Slice::Version before{.readers = known != nullptr ? known->readers : std::set<std::string>()};
  the_.slice.open(open);
  if (known != nullptr) the_.pool.on_readers_changed(before, *known);
}

void HeldShards::erase_shard(ShardKey key) {
  the_.pool.retract(key);
  the_.slice.erase(key);
  the_.inventory.on_slice_changed();
}

void HeldShards::erase_shards(const Hash& blob) {
  for (const ShardKey key : std::set(the_.slice.uses(blob))) erase_shard(key);
}

void HeldShards::prune(const std::function<bool(VersionId, bool)>& is_stale) {
  std::vector<ShardKey> shards;
  std::vector<VersionId> versions;
  for (const auto& [id, version] : the_.slice.versions()) {
    if (is_stale(id, version.confirmed)) versions.push_back(id);
    for (const auto& [index, shard] : version.shards) {
      if (is_stale(id, version.confirmed && shard.confirmed)) shards.push_back({id, index});
    }
  }
  for (const ShardKey key : shards) erase_shard(key);
  for (const VersionId id : versions) the_.slice.close(id);
}

void HeldShards::drop(const Hash& blob) {
  the_.checks.check_before_drop(blob);
  erase_shards(blob);
  the_.cache.drop(blob);
}

void HeldShards::on(const event::BlobReady& ready, Time now) {
  if (!the_.cache.on_ready(ready, now)) return;
  for (const ShardKey key : the_.slice.uses(ready.blob.hash)) the_.pool.offer(key);
  the_.pool.check_prepared(ready.blob.hash);
}

void HeldShards::on(const event::BlobDamaged& damaged, Time now) {
  if (damaged.was_misread) the_.values.withdraw_results();
  the_.checks.on_damaged(damaged, now);
  if (!the_.cache.on_lost(damaged.blob, pb::Holding::DAMAGED, damaged.cause)) return;
  for (const ShardKey key : the_.slice.uses(damaged.blob)) {
    the_.pool.retract(key);
    if (damaged.was_misread) the_.pool.restart_workers_on(the_.slice.version(key.version)->dataset);
  }
}

void HeldShards::add(const pb::Change::AddShard& shard) {
  the_.inventory.on_slice_changed();
  if (const auto key = the_.slice.add(shard)) the_.pool.offer(*key);
}

}  // namespace warmgrid::peer
