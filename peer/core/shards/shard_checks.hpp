// Checks the shards that tasks have read, so that damage in place gives no wrong result in silence.
//
// A result waits for its shard's check where that costs little beside the task. Any other leaves at once, and
// its round is remembered until a later check has passed. If that fails, the round's driver is told.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "peer/core/effects/value_exchange.hpp"
#include "peer/core/shards/plan_slice.hpp"

namespace warmgrid::peer {

class ShardChecks {
 public:
  ShardChecks(const Slice& slice, ReportQueue& reports, ValueExchange& values, Output& out,
              const Seed& entropy)
      : slice_(slice),
        reports_(reports),
        values_(values),
        out_(out),
        last_doubt_(hash_of("doubt" + entropy.str()).prefix()) {}

  // These two pass on what was made from a shard, now or after its check.
  void result(const RoundName& round, VersionId version, Span span, ResultBytes data, std::uint32_t micros,
              Duration held);
  // `then` gets whether the shard was sound.
  void after_check(const BlobRef& blob, std::function<void(bool)> then);

  // Each checks without regard to the sweep's budget.
  void check_for(std::uint64_t driver);
  void check_all();
  void check_before_drop(const Hash& blob);

  void on(const event::BlobChecked& checked, Time now);
  void on_damaged(const event::BlobDamaged& damaged, Time now);
  // A doubt may have been lost with the connection before, so recent ones are told again.
  void on_welcome(Time now);
  void on_connection_lost() { ++connection_; }

  [[nodiscard]] bool is_idle() const { return shards_.empty(); }
  void flush(Time now);

 private:
  struct Rounds {
    std::uint64_t driver;
    std::uint64_t first;
    std::uint64_t last;
  };
  // What relies on one check.
  struct Uses {
    std::vector<Rounds> sent;
    std::vector<std::function<void(bool)>> waiting;

    [[nodiscard]] bool empty() const { return sent.empty() && waiting.empty(); }
  };
  struct Shard {
    std::uint64_t size = 0;
    Uses next;
    std::vector<Uses> under_way;
    bool urgent = false;
  };

  Shard& shard_of(const BlobRef& blob);
  void note_use(const BlobRef& blob, const RoundName& round);
  void hurry(const Hash& blob, Shard& shard);
  void start(const Hash& blob, Shard& shard);
  void tell_doubt(const Hash& blob, const Rounds& rounds, Time now);
  [[nodiscard]] Duration cost_of(std::uint64_t bytes) const;

  const Slice& slice_;
  ReportQueue& reports_;
  ValueExchange& values_;
  Output& out_;
  std::unordered_map<Hash, Shard> shards_;  // those with uses that no check has yet cleared
  std::deque<Hash> sweep_;                  // these two may name shards that need no check any more
  std::deque<Hash> urgent_;
  std::vector<BlobRef> sources_;  // of one result, and kept for its capacity
  std::size_t under_way_ = 0;
  double bytes_per_second_ = 4e9;
  Time sweep_at_;
  Time earliest_sweep_;
  std::uint64_t connection_ = 0;
  std::uint64_t last_doubt_;
  std::deque<std::pair<Time, pb::Doubt>> doubts_;
};

}  // namespace warmgrid::peer
