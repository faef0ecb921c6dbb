// Starts a real app and plays the peer's side of the wire. Whatever does not come in time throws.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/support/scratch.hpp"
#include "warmgrid/element.hpp"
#include "worker/descriptor.hpp"
#include "worker/wire.hpp"

namespace warmgrid::test {

struct ShardShape {
  Element element = Element::bytes;
  std::uint32_t index = 0;
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::uint64_t row_bytes = 0;
  bool lazy = false;
};

struct Call {
  std::string operation;
  std::vector<std::uint32_t> slots;
  std::string parameters;
  std::string code;
  std::uint32_t lane = 0;
  std::uint32_t flags = 0;
};

struct Answer {
  wire::Status status;
  std::string bytes;
  std::uint32_t micros;
};

class FakePeer {
 public:
  static constexpr std::uint64_t shard_offset = 8192 + 64;  // as in a peer's files

  // Returns once the app is ready.
  explicit FakePeer(const std::string& app, std::uint32_t threads = 2);
  FakePeer(const FakePeer&) = delete;
  FakePeer& operator=(const FakePeer&) = delete;
  ~FakePeer();

  // Both return the slot, and neither waits.
  std::uint32_t attach(std::string_view bytes, const ShardShape& shape = {});
  std::uint32_t attach_file(const std::string& name, std::uint64_t length, const ShardShape& shape = {});
  // Returns the first task's number.
  std::uint64_t start(const Call& call);
  template <class Fields, class... Trailing>
  void send(const Fields& fields, const Trailing&... trailing) {
    std::string stream;
    wire::append(stream, fields, trailing...);
    send_bytes(stream);
  }
  void send_bytes(std::string_view bytes);

  // Only these read from the socket. A second answer to a task or an attachment fails the test.
  Answer await(std::uint64_t task);
  void await_attached(std::uint32_t slot);
  void ping();
  // For a call with one slot.
  Answer run(const Call& call) { return await(start(call)); }
  // Throws unless the task succeeds.
  std::string result(const Call& call);

  [[nodiscard]] bool answered(std::uint64_t task) const { return answers_.contains(task); }
  [[nodiscard]] bool attached(std::uint32_t slot) const { return attached_.contains(slot); }
  // The board's lines that are not 0.
  [[nodiscard]] std::set<std::uint64_t> board() const;
  void await_on_board(std::uint64_t doing) const;

  void hang_up() { channel_.close(); }
  // Returns the wait status.
  int await_exit();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] const Scratch& folder() const { return folder_; }
  // What the app has written to stderr.
  [[nodiscard]] std::string log() const;

 private:
  void read_until(const std::function<bool()>& done);
  void handle(wire::Type type, std::string_view body);

  Scratch folder_;
  worker::Descriptor channel_;
  worker::Descriptor board_;
  pid_t pid_ = 0;
  std::string unread_;
  std::uint32_t next_slot_ = 0;
  std::uint64_t next_task_ = 1;
  std::uint64_t pongs_ = 0;
  bool ready_ = false;
  std::map<std::uint64_t, Answer> answers_;
  std::set<std::uint32_t> attached_;
};

// Empty if it cannot be read.
std::string text_of(const std::filesystem::path& file);

// These match an Answer.
inline auto Ended(wire::Status status, const std::string& text = "") {
  return testing::AllOf(testing::Field("status", &Answer::status, status),
                        testing::Field("bytes", &Answer::bytes, testing::HasSubstr(text)));
}
inline auto IsError(const std::string& text) { return Ended(wire::Status::error, text); }
void PrintTo(const Answer& answer, std::ostream* out);

}  // namespace warmgrid::test
