// How a job's process writes packets to its socket, and reads them: this frame, the head, then the body.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "protocol/messages/limits.hpp"

namespace warmgrid {

inline constexpr int job_channel_fd = 3;
inline constexpr int job_links_fd = 4;  // on which sockets to other slots arrive, each with a LinkNote

struct LinkNote {
  std::uint32_t other;
  std::uint32_t is_caller;
};

struct PacketFrame {
  std::uint32_t other;  // the slot that it goes to, or comes from
  std::uint32_t head_bytes;
  std::uint32_t body_bytes;
};

inline void append_frame(std::string& bytes, std::string_view head, std::string_view body) {
  const PacketFrame frame{0, static_cast<std::uint32_t>(head.size()),
                          static_cast<std::uint32_t>(body.size())};
  bytes.append(reinterpret_cast<const char*>(&frame), sizeof frame).append(head).append(body);
}

// Calls `take(frame, head, body)` for each whole packet at the start of `unread`, and removes those. False if
// a frame is over the limits.
template <class Take>
bool take_frames(std::string& unread, Take take) {
  std::string_view rest = unread;
  for (PacketFrame frame{}; rest.size() >= sizeof frame;) {
    std::memcpy(&frame, rest.data(), sizeof frame);
    if (frame.head_bytes > limits::packet_head_bytes || frame.body_bytes > limits::packet_bytes) return false;
    const std::size_t whole = sizeof frame + frame.head_bytes + frame.body_bytes;
    if (rest.size() < whole) break;
    take(frame, rest.substr(sizeof frame, frame.head_bytes),
         rest.substr(whole - frame.body_bytes, frame.body_bytes));
    rest.remove_prefix(whole);
  }
  unread.erase(0, unread.size() - rest.size());
  return true;
}

}  // namespace warmgrid
