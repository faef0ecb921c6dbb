#include "protocol/link/wire.hpp"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "protocol/files.hpp"
#include "protocol/limits.hpp"

namespace warmgrid::link {
namespace {

// The kernel also counts bytes that ZeroMQ has not read yet.
constexpr std::uint64_t kernel_buffer_bytes = 32 * MiB;

std::uint64_t cookie_of(int fd) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  return getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &size) == 0 ? cookie : 0;
}

}  // namespace

Wire::Wire(int fd) : fd_(fd), cookie_(cookie_of(fd)) {}

void Wire::shut_down() const {
  // A copy cannot change its meaning between the check and the shutdown.
  const Fd copy(fcntl(fd_, F_DUPFD_CLOEXEC, 0));
  const int fd = copy ? copy.get() : fd_;
  if (cookie_of(fd) == cookie_) shutdown(fd, SHUT_RDWR);
}

Wire::Audit Wire::audit(std::size_t message_bytes) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(fd_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return Audit::quiet;
  // Only bytes that have had a whole interval to be delivered count against the sender.
  const std::uint64_t earlier = std::exchange(received_, info.tcpi_bytes_received);
  if (std::exchange(heard_, false)) {
    received_heard_ = received_;
  } else if (earlier - received_heard_ > message_bytes + kernel_buffer_bytes) {
    return cookie_of(fd_) == cookie_ ? Audit::hoarding : Audit::quiet;
  }
  return received_ == earlier ? Audit::quiet : Audit::busy;
}

}  // namespace warmgrid::link
