// The conversation with one worker process: its channel, and the shards that it has been given.
#pragma once

#include <functional>

#include "peer/core/shards/plan_slice.hpp"
#include "peer/core/shards/shard_cache.hpp"
#include "worker/wire.hpp"

namespace warmgrid::peer {

class Process {
 public:
  // What the worker said. It runs foreign code, so none of it is taken on trust.
  struct Listener {
    std::function<void()> on_ready;
    std::function<void(const Hash&)> on_prepared;
    std::function<void(const wire::Result&, ResultBytes)> on_result;
    std::function<void(const wire::Folded&, ResultBytes)> on_folded;
    std::function<void(const wire::Printed&, std::string_view)> on_printed;
    std::function<void(std::uint64_t)> on_pong;
  };

  Process(WorkerId id, const Slice& slice, const ShardCache& cache, Output& out)
      : id_(id), slice_(slice), cache_(cache), out_(out) {}

  [[nodiscard]] WorkerId id() const { return id_; }
  [[nodiscard]] bool is_ready() const { return ready_; }
  [[nodiscard]] const std::string& stderr_tail() const { return stderr_tail_; }

  template <class Message, class... Trailing>
  void write(const Message& message, const Trailing&... trailing) {
    wire::append(outgoing_, message, trailing...);
  }
  // The message ends with the blob, which may be null, and is not copied.
  template <class Message, class... Trailing>
  void write_with(const SharedBlob& last, const Message& message, const Trailing&... trailing) {
    wire::append_start(outgoing_, last ? last->bytes.size() : 0, message, trailing...);
    if (last) out_.add(action::WriteWorker{id_, std::exchange(outgoing_, {}), last});
  }
  // Returns what is wrong with the stream, or nothing.
  std::string read(std::string_view bytes, const Listener& listener);
  void on_stderr(std::string_view bytes);

  // Attaches the shard, as soon as its blob is readable and has been shown.
  void offer(ShardKey key, bool lazy);
  void on_shown(const Hash& blob);
  void retract(ShardKey key);
  [[nodiscard]] std::optional<std::uint32_t> slot_of(ShardKey key) const;
  [[nodiscard]] std::optional<ShardKey> key_of(std::uint32_t slot) const;
  [[nodiscard]] bool has_prepared(ShardKey key) const;

  void flush();

 private:
  struct Attachment {
    Hash blob;
    bool lazy = false;
    std::uint32_t slot = 0;  // 0 until it is attached
    bool prepared = false;
  };
  struct Link {
    bool shown = false;
    std::set<ShardKey> keys;
  };

  void attach(ShardKey key);
  // `tail` is null, or holds what follows the fields of a result.
  std::string take(wire::Type type, std::string_view body, std::string* tail, const Listener& listener);
  std::string read_messages(std::string_view bytes, const Listener& listener);

  WorkerId id_;
  const Slice& slice_;
  const ShardCache& cache_;
  Output& out_;
  bool ready_ = false;
  std::string incoming_;
  // A large result is gathered apart from its fields, so that it can be handed on.
  struct Large {
    wire::Type type;
    std::string fields;
    std::size_t size;
    std::string bytes = {};
  };
  std::optional<Large> large_;
  std::string outgoing_;
  std::string stderr_tail_;
  std::uint32_t last_slot_ = 0;
  VersionId described_{};
  std::map<ShardKey, Attachment> attachments_;
  std::map<std::uint32_t, ShardKey> slots_;
  std::unordered_map<Hash, Link> links_;
  std::vector<Hash> to_show_;
};

}  // namespace warmgrid::peer
