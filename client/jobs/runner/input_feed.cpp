#include "client/jobs/runner/input_feed.hpp"

#include <utility>

#include "protocol/limits.hpp"

namespace warmgrid::jobs {
namespace {

constexpr std::size_t most_kept_input = 16 * MiB;
constexpr std::size_t sent_without_reading = 128 * KiB;  // a pipe's worth, and the chunk that waits for it

}  // namespace

InputFeed::InputFeed(const std::vector<std::uint32_t>& readers, Send send)
    : send_(std::move(send)), waiting_(readers.begin(), readers.end()) {
  for (const std::uint32_t task : readers) readers_[task] = {};
}

bool InputFeed::wants_more() const { return !waiting_.empty() && kept_bytes_ < most_kept_input; }

void InputFeed::add(std::string bytes) {
  if (bytes.empty()) return;
  bytes.shrink_to_fit();
  kept_bytes_ += sizeof(Chunk) + bytes.size();
  chunks_.push_back({std::move(bytes), readers_.size()});
  serve_waiting();
}

void InputFeed::end() {
  ended_ = true;
  serve_waiting();
}

void InputFeed::serve_waiting() {
  for (const std::uint32_t task : std::exchange(waiting_, {})) on_taken(task);
}

void InputFeed::on_taken(std::uint32_t task) {
  if (!feeds(task)) return;
  Reader& reader = readers_.at(task);
  if (reader.next < first_chunk_ + chunks_.size()) {
    Chunk& chunk = chunks_[reader.next++ - first_chunk_];
    send_(task, chunk.bytes);
    reader.bytes_sent += chunk.bytes.size();
    --chunk.owed;
    drop_spent_chunks();
  } else if (ended_) {
    send_(task, "");
    forget(task);
  } else {
    waiting_.insert(task);
  }
}

void InputFeed::forget(std::uint32_t task) {
  if (!feeds(task)) return;
  for (std::size_t i = readers_.at(task).next - first_chunk_; i < chunks_.size(); ++i) --chunks_[i].owed;
  readers_.erase(task);
  waiting_.erase(task);
  drop_spent_chunks();
}

bool InputFeed::cut_off_idlers() {
  if (waiting_.empty() || wants_more()) return false;
  std::vector<std::uint32_t> idlers;
  for (const auto& [task, reader] : readers_) {
    if (reader.bytes_sent <= sent_without_reading) idlers.push_back(task);
  }
  for (const std::uint32_t task : idlers) {
    send_(task, "");
    forget(task);
  }
  return !idlers.empty();
}

void InputFeed::drop_spent_chunks() {
  for (; !chunks_.empty() && chunks_.front().owed == 0; chunks_.pop_front(), ++first_chunk_)
    kept_bytes_ -= sizeof(Chunk) + chunks_.front().bytes.size();
}

}  // namespace warmgrid::jobs
