// Sends messages, and matches those that arrive with receives.
#pragma once

#include <list>

#include "jobs/mpi/preload/line.hpp"
#include "jobs/mpi/rank/buffer.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

struct Pattern {
  std::uint64_t context;
  int source;  // in MPI_COMM_WORLD, or MPI_ANY_SOURCE
  int tag;
};

// What a request waits for.
struct Receive {
  Pattern pattern{};
  Buffer buffer{nullptr, 0, MPI_BYTE};
  std::optional<Envelope> matched = std::nullopt;
  bool done = false;
  bool cancelled = false;
  std::optional<Mistake> mistake = std::nullopt;
  std::function<void()> then = nullptr;  // once it is done, if that is after its posting
};

struct Message {
  Envelope envelope;
  std::string bytes;  // unless they go straight to a dense receive
  std::uint64_t arrived = 0;
  std::shared_ptr<Receive> receive;
};

// A send is done at once: the log is its buffer. A fragment is taken only when a call waits or polls, and
// only from a source that some receive wants. If there is just one, nothing need be logged.
class Matcher {
 public:
  explicit Matcher(Line& line) : line_(line), arriving_(line.size()) {}

  void send(int destination, std::uint64_t context, int tag, const Buffer& buffer, int receipt = 0);
  // Returns what is done once a receive has matched the message.
  std::shared_ptr<Receive> send_for_receipt(int destination, std::uint64_t context, int tag,
                                            const Buffer& buffer);

  std::shared_ptr<Receive> post(const Pattern& pattern, const Buffer& buffer);
  void cancel(Receive& receive);
  // Null if none has come. With `remove`, it is left to claim().
  std::shared_ptr<Message> find(const Pattern& pattern, bool remove);
  std::shared_ptr<Receive> claim(Message& message, const Buffer& buffer);

  // Returns whether it is done. A probe names its source.
  bool settle(const std::function<bool()>& is_done, bool waits, std::optional<int> probed = std::nullopt);
  // Throws its mistake.
  void await(const Receive& receive);

 private:
  void want(int source, int change);
  void take(const Envelope& envelope, std::string_view body);
  void join(Message& message, std::shared_ptr<Receive> receive);
  void fill(Message& message, std::string_view body);
  void go_on();

  Line& line_;
  int last_receipt_ = 0;
  std::uint64_t time_ = 1;
  std::list<std::shared_ptr<Receive>> posted_;
  std::list<std::shared_ptr<Message>> unexpected_;
  std::vector<std::shared_ptr<Message>> arriving_;  // by source
  std::map<int, int> wanted_;                       // how many receives each source has
  std::deque<std::function<void()>> sequels_;
  bool is_going_on_ = false;
};

}  // namespace warmgrid::mpi::WARMGRID_MPI
