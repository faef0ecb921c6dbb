// How many bytes may be under way in one direction of a connection.
#pragma once

#include "protocol/messages/ids.hpp"
#include "protocol/messages/limits.hpp"

namespace warmgrid {

// The window holds what the line is measured to deliver in a little more than a round trip. That keeps the
// line busy and its queue short, and a heartbeat or a round on the same line waits in that queue.
class Window {
 public:
  static constexpr std::uint64_t smallest = 32 * KiB;
  static constexpr std::uint64_t largest = 4 * MiB;

  struct Flight {
    std::uint64_t bytes = 0;
    std::uint64_t delivered_before = 0;
    Time started;
  };

  // The size of the next piece, or 0 while the window is full.
  [[nodiscard]] std::uint64_t room() const;
  Flight start(std::uint64_t bytes, Time now);
  void deliver(const Flight& flight, Time now);
  // For a request that was turned down, and so tells nothing of the line.
  void drop(const Flight& flight) { under_way_ -= flight.bytes; }

 private:
  std::uint64_t size_ = 2 * smallest;
  std::uint64_t under_way_ = 0;
  std::uint64_t delivered_ = 0;
  Duration shortest_trip_ = Duration::max();
};

}  // namespace warmgrid
