// Keeps the slice, the cache, the inventory and the workers in step as shards come and go.
#pragma once

#include "peer/core/shards/shard_inventory.hpp"
#include "peer/core/workers/worker_pool.hpp"

namespace warmgrid::peer {

class HeldShards {
 public:
  struct Parts {
    Slice& slice;
    ShardCache& cache;
    ShardChecks& checks;
    Inventory& inventory;
    WorkerPool& pool;
    ValueExchange& values;
  };
  explicit HeldShards(Parts parts) : the_(parts) {}

  void open(const pb::Change::OpenVersion& open);
  void add(const pb::Change::AddShard& shard);
  // Takes out of the slice the versions and shards for which `is_stale(version, confirmed)` holds.
  void prune(const std::function<bool(VersionId, bool)>& is_stale);
  // Takes the blob's shards out of the slice, and leaves it in the cache.
  void erase_shards(const Hash& blob);
  void drop(const Hash& blob);

  void on(const event::BlobReady& ready, Time now);
  void on(const event::BlobDamaged& damaged, Time now);

 private:
  void erase_shard(ShardKey key);

  Parts the_;
};

}  // namespace warmgrid::peer
