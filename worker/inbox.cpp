#include "worker/inbox.hpp"

#include <sys/socket.h>

#include <cstddef>
#include <cstring>
#include <utility>

#include "warmgrid/huge_pages.hpp"
#include "worker/descriptor.hpp"

namespace warmgrid::worker {
namespace {

// `start` is as much of the body as has arrived.
Message with_storage(const wire::Header& header, std::string_view start) {
  constexpr std::size_t alignment = alignof(std::max_align_t);
  std::size_t padding = 0;
  if (header.type == wire::Type::run) {
    std::string_view body = start;
    padding = (take_fields<wire::Run>(body).parameters_size - header.size) % alignment;
  }
  auto storage = std::make_unique_for_overwrite<char[]>(padding + header.size);
  char* const body = storage.get() + padding;
  detail::prefer_huge_pages(body, header.size);
  start.copy(body, start.size());
  return {header.type, {body, header.size}, std::move(storage)};
}

}  // namespace

bool Inbox::receive() {
  std::memmove(buffer_.get(), unread_.data(), unread_.size());
  unread_ = {buffer_.get(), unread_.size()};

  char* target = buffer_.get() + unread_.size();
  std::size_t room = buffer_bytes - unread_.size();
  if (large_) {
    target = const_cast<char*>(large_->body.data()) + large_->body.size() - missing_;
    room = missing_;
  }
  const ssize_t got = recv(channel_, target, room, MSG_DONTWAIT);
  if (got == 0 || (got < 0 && errno == ECONNRESET)) return false;
  if (got < 0) {
    if (errno == EAGAIN || errno == EINTR) return true;
    throw_errno("cannot read from the peer");
  }
  if (large_) {
    missing_ -= got;
  } else {
    unread_ = {buffer_.get(), unread_.size() + got};
  }
  return true;
}

std::optional<Message> Inbox::next() {
  if (large_) return missing_ == 0 ? std::exchange(large_, std::nullopt) : std::nullopt;
  if (unread_.size() < sizeof(wire::Header)) return std::nullopt;

  std::string_view rest = unread_;
  const auto header = take_fields<wire::Header>(rest);
  if (header.size > wire::max_message_bytes) throw std::runtime_error("a message from the peer is too long");
  if (header.size <= rest.size()) {
    const std::string_view body = rest.substr(0, header.size);
    unread_ = rest.substr(header.size);
    return header.type == wire::Type::run || header.type == wire::Type::broadcast ||
                   header.type == wire::Type::operand
               ? with_storage(header, body)
               : Message{header.type, body};
  }
  if (sizeof header + header.size > buffer_bytes && rest.size() >= sizeof(wire::Run)) {
    large_ = with_storage(header, rest);
    missing_ = header.size - rest.size();
    unread_ = {buffer_.get(), 0};
  }
  return std::nullopt;
}

}  // namespace warmgrid::worker
