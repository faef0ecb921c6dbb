// A message of the transfer service, and the bounds that both its ends keep.
//
// A message is a byte that gives the header's length, the header, and then data, which the receiver can
// check where it lies.
#pragma once

#include <cassert>
#include <climits>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/link/bulk.hpp"
#include "protocol/messages/blob.hpp"
#include "protocol/messages/limits.hpp"
#include "protocol/transfer/transfer.pb.h"

namespace warmgrid::transfer {

using Request = pb::TransferRequest;
using Reply = pb::TransferReply;

inline constexpr int unanswered_requests = 32;  // on one connection
inline constexpr link::Listener::Bounds link_bounds{.message_bytes = 1 + UCHAR_MAX + limits::chunk_bytes,
                                                    .incoming_messages = unanswered_requests,
                                                    .outgoing_messages = unanswered_requests};

// Where a chunk ends in its blob.
inline std::uint64_t chunk_end(const BlobRef& blob, std::size_t index) {
  return std::min<std::uint64_t>(blob.size, (index + 1) * limits::chunk_bytes);
}

// What goes before the data.
inline std::string head_of(const google::protobuf::MessageLite& header) {
  std::string head(1, '\0');
  header.AppendToString(&head);
  assert(head.size() - 1 <= UCHAR_MAX);
  head[0] = static_cast<char>(head.size() - 1);
  return head;
}

// Returns the data, or nothing if the message is malformed.
inline std::optional<std::string_view> decode(std::string_view message,
                                              google::protobuf::MessageLite& header) {
  if (message.empty()) return std::nullopt;
  const std::size_t length = static_cast<unsigned char>(message[0]);
  if (length >= message.size() || !header.ParseFromArray(message.data() + 1, static_cast<int>(length))) {
    return std::nullopt;
  }
  return message.substr(1 + length);
}

inline Request request_for(Request::Kind kind, const BlobRef& blob) {
  Request request;
  request.set_version(protocol_version);
  request.set_kind(kind);
  blob.write_to(*request.mutable_blob());
  return request;
}

}  // namespace warmgrid::transfer
