// The TCP connection under a ZeroMQ socket, for the things that ZeroMQ cannot do with it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace warmgrid::link {

inline constexpr auto audit_interval = std::chrono::milliseconds(500);

// ZeroMQ owns the descriptor and may close it at any time, after which its number can mean anything. So
// each use first checks the kernel's cookie of the socket.
class Wire {
 public:
  explicit Wire(int fd);

  // Makes ZeroMQ find the connection broken.
  void shut_down() const;

  // ZeroMQ bounds each part of a message, but stores parts without end while it waits for the last one.
  // The sign of that is bytes that keep arriving while no message does.
  void note_message() { heard_ = true; }
  bool is_hoarding(std::size_t message_bytes);

  // All that ZeroMQ has taken from the kernel so far, or a little less.
  std::uint64_t bytes_read();
  // What a message of this size adds to that.
  static std::uint64_t framed_bytes(std::size_t message_bytes);

 private:
  int fd_;
  std::uint64_t cookie_;
  bool heard_ = false;                // since the last audit
  std::uint64_t received_ = 0;        // bytes, at the last audit
  std::uint64_t received_heard_ = 0;  // bytes, at the last audit that followed a message
  std::uint64_t read_ = 0;            // bytes, as last found
};

}  // namespace warmgrid::link
