// Cuts the bytes that arrive from the peer into messages.
#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "worker/wire.hpp"

namespace warmgrid::worker {

struct Message {
  wire::Type type;
  std::string_view body;            // in `storage` if there is any, else valid until the next `receive`
  std::unique_ptr<char[]> storage;  // every Run has it, placed so that its parameters are aligned
};

// Takes the struct off the front of a message's body.
template <class Fields>
Fields take_fields(std::string_view& body) {
  if (body.size() < sizeof(Fields)) throw std::runtime_error("a message from the peer is too short");
  Fields fields;
  body.copy(reinterpret_cast<char*>(&fields), sizeof fields);
  body.remove_prefix(sizeof fields);
  return fields;
}

class Inbox {
 public:
  // A message that is larger is read straight into storage of its own.
  static constexpr std::size_t buffer_bytes = 256 << 10;

  explicit Inbox(int channel) : channel_(channel) {}

  // Reads once, without waiting. False when the peer has hung up.
  bool receive();
  // Call until it gives nothing, after each `receive`.
  std::optional<Message> next();

 private:
  int channel_;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(buffer_bytes);
  std::string_view unread_{buffer_.get(), 0};
  std::optional<Message> large_;
  std::size_t missing_ = 0;  // from the end of `large_`
};

}  // namespace warmgrid::worker
