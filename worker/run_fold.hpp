// Folds the results of one Run message as they come, and sends the peer what can be folded no further.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "worker/app.hpp"
#include "worker/heap.hpp"
#include "worker/outbox.hpp"

namespace warmgrid::worker {

// Null unless the name is that of a sum, minimum or maximum.
Join built_in_fold(std::string_view name);

class RunFold {
 public:
  // Results that wait longer than this would be too much to lose with the peer, and to leave uncounted.
  static constexpr std::chrono::seconds longest_wait{1};

  // `blocks` rise.
  RunFold(Join join, const wire::Fold& terms, std::vector<Span> blocks, Outbox& outbox,
          std::shared_ptr<SpareBuffers> spares)
      : join_(std::move(join)),
        terms_(terms),
        blocks_(std::move(blocks)),
        outbox_(outbox),
        spares_(std::move(spares)) {}
  RunFold(const RunFold&) = delete;
  RunFold& operator=(const RunFold&) = delete;
  // No further task will end, so it sends all that waits.
  ~RunFold();

  [[nodiscard]] const Join& join() const { return join_; }
  [[nodiscard]] std::uint32_t shards() const { return terms_.shards; }
  // The shard alone, if it is in none.
  [[nodiscard]] Span block_of(std::uint32_t shard) const;

  struct Node {
    Span span;
    std::uint64_t first_task;
    std::uint64_t micros;
    std::string value;
  };
  // `caller` is shown to the app's fold.
  void add(Node node, const warmgrid_task& caller);
  std::string take_buffer() { return spares_->take(); }

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<Node> take_sibling_or_wait(Node& node);
  void send(Node& node);

  const Join join_;
  const wire::Fold terms_;
  const std::vector<Span> blocks_;
  Outbox& outbox_;
  const std::shared_ptr<SpareBuffers> spares_;
  std::mutex mutex_;
  std::map<std::uint32_t, Node> waiting_;  // by the first shard
  Clock::time_point sent_ = Clock::now();
};

}  // namespace warmgrid::worker
