// The outcomes of one round's tasks: each counts once, and they come out in shard order.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <variant>
#include <vector>

#include "protocol/messages/blob.hpp"
#include "protocol/messages/results.hpp"
#include "warmgrid/error.hpp"
#include "warmgrid/fold_tree.hpp"

namespace warmgrid::client {

class Answers {
 public:
  // A result, a result that waits at the coordinator, or a failure.
  using Outcome = std::variant<std::string, BlobRef, std::shared_ptr<const pb::TaskFailure>>;

  // `shards` rises. If it is empty, the round covers all `total` shards.
  Answers(std::vector<ShardIndex> shards, std::size_t total)
      : shards_(std::move(shards)),
        outcomes_(shards_.empty() ? total : shards_.size()),
        trusted_(outcomes_.size()),
        missing_(outcomes_.size()) {}

  // Ignores a second outcome for a task, and one for a task that was not asked for. A result that folds
  // several replaces the outcomes that it covers.
  bool add(Span span, Outcome outcome, bool is_trusted = false) {
    if (span.count > 1) return add_folded(span, std::move(outcome), is_trusted);
    const ShardIndex shard = span.first;
    const std::size_t position = position_of(shard);
    if (position < taken_ || position >= size() || shard_at(position) != shard || outcomes_[position])
      return false;
    if (const auto* failure = std::get_if<2>(&outcome); failure != nullptr && !first_failure_)
      first_failure_ = *failure;
    outcomes_[position] = std::move(outcome);
    trusted_[position] = is_trusted;
    --missing_;
    return true;
  }

  [[nodiscard]] std::size_t size() const { return outcomes_.size(); }
  [[nodiscard]] std::size_t missing() const { return missing_; }
  // What to ask for, in the form of pb::Submit::shards.
  [[nodiscard]] std::vector<ShardIndex> unanswered() const {
    if (missing_ == size()) return shards_;
    std::vector<ShardIndex> shards;
    for (std::size_t position = taken_; position < size(); ++position) {
      if (!outcomes_[position]) shards.push_back(shard_at(position));
    }
    return shards;
  }
  [[nodiscard]] const std::shared_ptr<const pb::TaskFailure>& first_failure() const { return first_failure_; }

  [[nodiscard]] bool all_taken() const { return taken_ == size(); }
  // A folded result may start among those that have been taken.
  [[nodiscard]] Span next_span() const {
    const auto folded = folded_.find(taken_);
    return folded != folded_.end() ? folded->second : Span{shard_at(taken_)};
  }
  [[nodiscard]] bool is_next_trusted() const { return trusted_[taken_]; }
  // Null until the next in order has come.
  Outcome* next() { return !all_taken() && outcomes_[taken_] ? &*outcomes_[taken_] : nullptr; }
  [[nodiscard]] bool has_next() const { return !all_taken() && outcomes_[taken_]; }
  // The first shard that has not been taken.
  [[nodiscard]] ShardIndex position() const { return all_taken() ? past_all_shards : shard_at(taken_); }
  // The first large results that wait at the coordinator, up to about this many bytes.
  [[nodiscard]] std::vector<BlobRef> large_ahead(std::uint64_t bytes) const {
    constexpr int most_looked_at = 64;
    std::vector<BlobRef> blobs;
    std::uint64_t sum = 0;
    for (std::size_t at = taken_, steps = 0; at < size() && steps < most_looked_at;
         at = end_of(at), ++steps) {
      const BlobRef* blob = outcomes_[at] ? std::get_if<BlobRef>(&*outcomes_[at]) : nullptr;
      if (blob == nullptr) continue;
      sum += blob->size;
      if (sum > bytes && at != taken_) break;
      blobs.push_back(*blob);
    }
    return blobs;
  }
  void pop() { taken_ = clear(taken_); }
  // The next outcome is a blob that the coordinator no longer has.
  void forget_next() {
    if (outcomes_[taken_]) missing_ += clear(taken_) - taken_;
  }

  // For results that are in doubt: those of `shards`, or all if it is empty.
  [[nodiscard]] bool has_taken_any(const std::vector<ShardIndex>& shards) const {
    return shards.empty() ? taken_ > 0 : std::ranges::any_of(shards, [&](ShardIndex shard) {
      return position_of(shard) < taken_ && shard_at(position_of(shard)) == shard;
    });
  }
  void forget(const std::vector<ShardIndex>& shards) {
    for (std::size_t position = taken_; position < size(); ++position) {
      if (!outcomes_[position]) continue;
      const Span span = folded_.contains(position) ? folded_.at(position) : Span{shard_at(position)};
      const std::size_t end = end_of(position);
      if (shards.empty() ||
          std::ranges::any_of(shards, [&](ShardIndex shard) { return span.holds({shard}); }))
        missing_ += clear(position) - position;
      position = end - 1;
    }
  }

  std::optional<Error> error;  // ends the whole round
  std::set<std::string> liars;
  std::unique_ptr<pb::Trace> trace;  // if it was asked for
  Time traced;                       // when that came
  bool logged = false;               // an update is durable
  bool resent = false;
  bool has_large = false;
  bool is_attended = false;  // somebody has asked for a result

 private:
  // It stands at its first position that has not been taken, and the others hold an empty string.
  bool add_folded(Span span, Outcome outcome, bool is_trusted) {
    if (!shards_.empty() || !is_node(span, size()) || span.end() <= taken_) return false;
    const std::size_t start = std::max<std::size_t>(span.first, taken_);
    const auto covered = std::span(outcomes_).subspan(start, span.end() - start);
    const auto gaps = std::ranges::count_if(covered, [](const auto& each) { return !each; });
    if (gaps == 0) return false;
    missing_ -= gaps;
    std::ranges::fill(covered, Outcome());
    covered.front() = std::move(outcome);
    trusted_[start] = is_trusted;
    folded_.erase(folded_.lower_bound(start), folded_.lower_bound(span.end()));
    folded_[start] = span;
    return true;
  }

  [[nodiscard]] std::size_t end_of(std::size_t position) const {
    const auto folded = folded_.find(position);
    return folded != folded_.end() ? folded->second.end() : position + 1;
  }
  // Returns the position after the outcome.
  std::size_t clear(std::size_t position) {
    const std::size_t end = end_of(position);
    folded_.erase(position);
    while (position < end) outcomes_[position++].reset();
    return end;
  }

  [[nodiscard]] std::size_t position_of(ShardIndex shard) const {
    return shards_.empty() ? shard : std::ranges::lower_bound(shards_, shard) - shards_.begin();
  }
  [[nodiscard]] ShardIndex shard_at(std::size_t position) const {
    return shards_.empty() ? static_cast<ShardIndex>(position) : shards_[position];
  }

  std::vector<ShardIndex> shards_;
  std::vector<std::optional<Outcome>> outcomes_;
  std::map<std::size_t, Span> folded_;  // by position
  std::vector<bool> trusted_;
  std::size_t missing_;
  std::size_t taken_ = 0;
  std::shared_ptr<const pb::TaskFailure> first_failure_;
};

}  // namespace warmgrid::client
