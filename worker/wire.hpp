// What a peer and a worker say to each other. Apps link their side statically, so every later peer must
// keep understanding every version of this.
//
// The two talk over a stream socket. A message is a Header, then the struct that its type names, then any
// trailing bytes. Both run on one machine, so numbers are in its byte order. Each side skips a type that
// it does not know.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace warmgrid::wire {

inline constexpr std::uint32_t version = 1;
inline constexpr int channel_fd = 3;  // the socket
inline constexpr int board_fd = 4;    // a file that holds one Board
inline constexpr std::uint32_t max_threads = 256;
inline constexpr std::uint32_t max_result_bytes = 256U << 20;
inline constexpr std::uint32_t max_message_bytes = max_result_bytes + (1U << 20);

enum class Type : std::uint32_t {
  hello = 1,  // from the peer
  attach,
  detach,
  run,
  cancel,
  ping,
  layout,
  step,
  fold,
  broadcast,
  use,
  forget,
  defer,
  operand,
  ready = 64,  // from the worker
  attached,
  result,
  pong,
  printed,
  folded,
};

struct Header {
  Type type;
  std::uint32_t size;  // of all that follows
};

// The first message. Trailing: the path of the folder that holds the shards' files.
struct Hello {
  static constexpr Type type = Type::hello;
  std::uint32_t version;
  std::uint32_t threads;
};

// Answers Hello.
struct Ready {
  static constexpr Type type = Type::ready;
  std::uint32_t version;
};

// Describes the shards that are attached from now on. Trailing: `rank` lengths of 64 bits, and a table's
// header.
struct Layout {
  static constexpr Type type = Type::layout;
  std::uint32_t rank;       // of a row
  std::uint32_t delimiter;  // of a table's cells
};

// Gives a shard a slot number, never used before in this worker. The worker maps the bytes and, when it
// has nothing else to do or a task needs it, runs the app's prepare hook. Trailing: the file's name.
struct Attach {
  static constexpr Type type = Type::attach;
  std::uint32_t slot;
  std::uint32_t index;  // in the dataset
  std::uint64_t offset;
  std::uint64_t length;
  std::uint64_t first_row;
  std::uint64_t rows;
  std::uint64_t row_bytes;  // 0 for text
  std::uint32_t element;    // a warmgrid_element
  std::uint32_t lazy;       // 1: prepare only as part of a task, since preparing it may crash
};

// Sent once for each slot that is not detached first, when preparing it has ended in any way; at once for
// a lazy one.
struct Attached {
  static constexpr Type type = Type::attached;
  std::uint32_t slot;
};

// Tasks that are already queued on the slot still run.
struct Detach {
  static constexpr Type type = Type::detach;
  std::uint32_t slot;
};

// One operation on some slots. Its tasks are numbered from `first_task`, and numbers are never 0 or
// reused. Trailing: `tasks` slot numbers of 32 bits, the operation's name, the grant's code, and the
// parameters.
struct Run {
  static constexpr Type type = Type::run;
  static constexpr std::uint32_t urgent = 1;  // ahead of the lane's other tasks
  static constexpr std::uint32_t alone = 2;   // with nothing else running, so that a crash names its cause
  std::uint64_t first_task;
  std::uint32_t tasks;
  std::uint32_t lane;  // one for each driver; lanes with work get equal shares of the threads' time
  std::uint32_t flags;
  std::uint32_t operation_size;
  std::uint32_t code_size;
  std::uint32_t parameters_size;
};

// Makes the next Run, which has one task, a step on its slot's part of a state. The peer sends one at a time
// for each.
struct Step {
  static constexpr Type type = Type::step;
  enum class Kind : std::uint64_t {
    read,
    update,
    save,  // its result is the snapshot
    make,  // these three need no earlier value
    load,  // its parameters are the snapshot
    drop,
  };
  std::uint64_t state;
  std::uint64_t from;  // the mark that the value must bear
  std::uint64_t to;    // and bears afterwards
  Kind kind;
};

// Lets the worker fold the next Run's results, if it knows the fold. Trailing: `blocks` pairs of a first
// shard and a count, of 32 bits each, and the fold's name. No result may fold shards of different blocks.
struct Fold {
  static constexpr Type type = Type::fold;
  std::uint32_t shards;  // that the dataset has
  std::uint32_t blocks;
  std::uint32_t is_patient;  // 1: only whole blocks are of use, however long they take
};

// Two of these, with a Fold, make the next Run a join. That has one task and no operation, and its Result is
// the fold of the two. Trailing: the bytes.
struct Operand {
  static constexpr Type type = Type::operand;
  std::array<std::uint64_t, 2> padding{};  // as in Broadcast
};

// A value that the worker keeps until it is told to forget it. Trailing: its bytes.
struct Broadcast {
  static constexpr Type type = Type::broadcast;
  std::uint64_t number;       // never 0 or reused
  std::uint64_t padding = 0;  // so that the bytes are aligned as malloc aligns
};
// Adds one to those that the next Run has.
struct Use {
  static constexpr Type type = Type::use;
  std::uint64_t number;
};
// Tasks that are already queued still have it.
struct Forget {
  static constexpr Type type = Type::forget;
  std::uint64_t number;
};

// Queued tasks in the range end at once as cancelled. Running ones are told, and may stop early.
struct Cancel {
  static constexpr Type type = Type::cancel;
  std::uint64_t first_task;
  std::uint64_t tasks;
};

// Queued tasks in the range do not start, since their results would only have to wait. It replaces an earlier
// range with the same end, and may be empty.
struct Defer {
  static constexpr Type type = Type::defer;
  std::uint64_t first_task;
  std::uint64_t end_task;
};

enum class Status : std::uint32_t {
  ok,           // trailing: the result
  error,        // trailing: the app's message
  cancelled,    // whatever it produced after being told is dropped
  unavailable,  // its shard could not be mapped; trailing: why
  stale,        // a step found no value with its mark
};

// Every task gets exactly one, within a few milliseconds of its end, unless a Folded stands for it.
struct Result {
  static constexpr Type type = Type::result;
  std::uint64_t task;
  Status status;
  std::uint32_t micros;  // how long it ran, saturating
};

// The fold of the results of tasks on consecutive shards. Trailing: that result.
struct Folded {
  static constexpr Type type = Type::folded;
  std::uint64_t first_task;
  std::uint32_t tasks;
  std::uint32_t micros;  // of them all
};

// Comes before the task's result. Trailing: text that it has written.
struct Printed {
  static constexpr Type type = Type::printed;
  std::uint64_t task;
  std::uint64_t is_error;  // 1: to stderr
};

// Answered at once, even while every thread is in a long task: silence means that the worker is frozen.
struct Ping {
  static constexpr Type type = Type::ping;
  std::uint64_t token;
};
struct Pong {
  static constexpr Type type = Type::pong;
  std::uint64_t token;
};

// Shared memory in which each thread shows what it is doing, for the peer to read after a crash.
struct Board {
  static constexpr std::uint64_t preparing = 1ULL << 63;
  struct alignas(64) Line {
    std::atomic<std::uint64_t> doing;  // 0, a task's number, or `preparing | slot` outside any task
  };
  std::array<Line, max_threads> lines;
};

// The caller sends the last `later` bytes of the message itself.
template <class Message, class... Trailing>
void append_start(std::string& stream, std::size_t later, const Message& message,
                  const Trailing&... trailing) {
  const std::size_t size = later + (sizeof message + ... + std::string_view(trailing).size());
  const Header header{Message::type, static_cast<std::uint32_t>(size)};
  stream.append(reinterpret_cast<const char*>(&header), sizeof header);
  stream.append(reinterpret_cast<const char*>(&message), sizeof message);
  (stream.append(trailing), ...);
}

template <class Message, class... Trailing>
void append(std::string& stream, const Message& message, const Trailing&... trailing) {
  append_start(stream, 0, message, trailing...);
}

}  // namespace warmgrid::wire
