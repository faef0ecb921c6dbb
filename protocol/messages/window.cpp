#include "protocol/messages/window.hpp"

#include <bit>

namespace warmgrid {
namespace {

// The queue that the window aims for, on top of half a round trip.
constexpr Duration queue_time = std::chrono::milliseconds(25);

}  // namespace

std::uint64_t Window::room() const {
  if (under_way_ >= size_) return 0;
  return std::clamp<std::uint64_t>(std::bit_floor(size_ / 4), smallest / 2, limits::chunk_bytes);
}

Window::Flight Window::start(std::uint64_t bytes, Time now) {
  under_way_ += bytes;
  return {bytes, delivered_, now};
}

void Window::deliver(const Flight& flight, Time now) {
  under_way_ -= flight.bytes;
  delivered_ += flight.bytes;
  const Duration trip = std::max<Duration>(now - flight.started, std::chrono::microseconds(1));
  shortest_trip_ = std::min(shortest_trip_, trip);
  const Duration aim = shortest_trip_ * 3 / 2 + queue_time;
  const double ratio = std::chrono::duration<double>(aim) / trip;
  const auto fitting =
      static_cast<std::uint64_t>(static_cast<double>(delivered_ - flight.delivered_before) * ratio);

  // A quick trip with little under way is no reason to shrink. Growth at most doubles it in a round trip.
  size_ =
      trip <= aim ? std::clamp(fitting, size_, size_ + flight.bytes) : std::min(size_, (size_ + fitting) / 2);
  size_ = std::clamp(size_, smallest, largest);
}

}  // namespace warmgrid
