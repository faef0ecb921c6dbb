// A round in flight, and a future for its folded answer.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "warmgrid/codec.hpp"
#include "warmgrid/error.hpp"
#include "warmgrid/fold_tree.hpp"

namespace warmgrid {

// A task that failed on every peer that it was tried on. what() tells all of this, made safe for a terminal.
class TaskError : public Error {
 public:
  struct Details {
    std::string dataset;
    std::uint32_t shard = 0;
    std::vector<std::string> tried_on;  // a peer for each try; the rest is from the last
    bool crashed = false;               // the worker died, where otherwise the app reported an error
    std::string message;
    std::string stderr_tail;
  };

  explicit TaskError(Details details);

  [[nodiscard]] const Details& details() const noexcept { return *details_; }
  [[nodiscard]] std::uint32_t shard() const noexcept { return details_->shard; }
  [[nodiscard]] const std::string& peer() const noexcept { return details_->tried_on.back(); }

 private:
  std::shared_ptr<const Details> details_;
};

struct TaskResult {
  std::uint32_t shard = 0;
  std::string bytes;
  std::optional<TaskError> error;  // only with RoundOptions::keep_going
  bool is_trusted = false;         // it comes from a peer that an admin has marked so
  std::uint32_t shards = 1;        // from `shard` on, that it folds; over 1 only with RoundOptions::fold

  // Throws the task's error, or an Error if the bytes are not a T.
  template <class T>
  [[nodiscard]] T as() const {
    if (error) throw TaskError(*error);
    try {
      return decode<T>(bytes);
    } catch (const DecodeError& cause) {
      throw Error(Error::Kind::failed, "the result of shard " + std::to_string(shard) +
                                           " is not of the type that the driver asked for: " + cause.what());
    }
  }
};

// Destroying an unfinished round cancels it; for an update, it waits until that is durable. One thread takes
// its results; any may call the other methods.
class Round {
 public:
  struct Impl;
  explicit Round(std::unique_ptr<Impl> impl);
  Round(Round&& other) noexcept;
  Round& operator=(Round&& other) noexcept;
  ~Round();

  // Waits for the next result in shard order. Empty after the last.
  std::optional<TaskResult> next();
  // Whether every task has been answered, or the round has failed, within that time.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds time) const;
  void cancel();

  // A connection counts its rounds from 1. An error of the kind `doubt` names them by these numbers.
  [[nodiscard]] std::uint64_t number() const;
  [[nodiscard]] std::size_t tasks() const;
  [[nodiscard]] std::size_t answered() const;
  // The peers that checking has caught in this round so far. They are quarantined.
  [[nodiscard]] std::vector<std::string> liars() const;

  [[nodiscard]] Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

// Joins a round's results in the order that an associative fold has on the peers too.
template <class T, class Fold>
T fold_as_tree(Round& round, Fold& fold) {
  TreeFold<T> tree(round.tasks());
  for (std::uint32_t position = 0; const auto result = round.next();) {
    const Span span = result->shards > 1 ? Span{result->shard, result->shards} : Span{position};
    position = span.first + span.count;
    tree.add(span, result->as<T>(), fold);
  }
  return tree.take();
}

template <class T>
class Future {
 public:
  Future(Round round, std::function<T(Round&)> fold) : round_(std::move(round)), fold_(std::move(fold)) {}

  // Folds the results on the calling thread, as they come. Call it once.
  T get() {
    if (!fold_) throw Error(Error::Kind::input, "the future's value has already been taken");
    return std::exchange(fold_, nullptr)(round_);
  }
  [[nodiscard]] bool ready() const { return round_.wait_for({}); }
  [[nodiscard]] bool wait_for(std::chrono::milliseconds time) const { return round_.wait_for(time); }
  void cancel() { round_.cancel(); }
  [[nodiscard]] std::uint64_t number() const { return round_.number(); }
  [[nodiscard]] std::vector<std::string> liars() const { return round_.liars(); }

 private:
  Round round_;
  std::function<T(Round&)> fold_;
};

}  // namespace warmgrid
