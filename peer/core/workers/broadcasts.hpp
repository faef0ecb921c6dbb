// The broadcast values of one worker: each is fetched once, and written once to its process.
#pragma once

#include <map>

#include "peer/core/effects/value_exchange.hpp"
#include "peer/core/workers/worker_session.hpp"

namespace warmgrid::peer {

class Broadcasts {
 public:
  explicit Broadcasts(ValueExchange& exchange) : exchange_(exchange) {}

  // Asks for those that are not here. Returns whether the process has all of them now.
  bool provide(const std::vector<BlobRef>& blobs, const RoundName& round, Process* process);
  // For the next Run, once they have been provided.
  void write_uses(const std::vector<BlobRef>& blobs, Process& process) const;
  void on_loaded(const event::ParametersLoaded& loaded);
  void on_process_ended();

  [[nodiscard]] bool lacks_any(const std::vector<BlobRef>& blobs) const {
    return std::ranges::any_of(blobs, [&](const BlobRef& blob) { return !values_.contains(blob.hash); });
  }
  // Drops the least lately used, but none that is `wanted`.
  void trim(const std::set<Hash>& wanted, Process* process);
  void clear(Process* process);

 private:
  // Beyond these, values are kept for later rounds only while they are small in all.
  static constexpr std::size_t always_kept = 1;
  static constexpr std::size_t most_kept = 64;
  static constexpr std::uint64_t most_kept_bytes = 64 * MiB;

  struct Value {
    std::uint64_t size;
    SharedBlob content = nullptr;  // until it is written
    std::uint64_t number = 0;      // once it is
    std::uint64_t used = 0;
  };

  void drop(const Hash& hash, Process* process);

  ValueExchange& exchange_;
  std::map<Hash, Value> values_;
  std::uint64_t last_number_ = 0;
  std::uint64_t last_use_ = 0;
};

}  // namespace warmgrid::peer
