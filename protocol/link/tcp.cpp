#include "protocol/link/tcp.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>

#include "base/errors.hpp"
#include "protocol/link/resolver.hpp"

namespace warmgrid::link {
namespace {

using namespace std::chrono_literals;

constexpr Duration open_time = 2500ms;  // in which the kernel sends its first packet again
constexpr Duration refusal_pause = 50ms;

// A socket on which `use`, such as bind or connect, has been called with the address. None if that fails.
Fd open_tcp(const Address& numeric, const std::function<bool(int socket, const addrinfo& address)>& use) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(numeric.host.c_str(), std::to_string(numeric.port).c_str(), &hints, &found) != 0)
    return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, ::freeaddrinfo);
  Fd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (socket) ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return socket && use(socket.get(), *address) ? std::move(socket) : Fd();
}

bool start_listening(int socket, const addrinfo& address) {
  const int off = 0;
  if (address.ai_family == AF_INET6) ::setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  return ::bind(socket, address.ai_addr, address.ai_addrlen) == 0 && ::listen(socket, SOMAXCONN) == 0;
}

// On every interface. Both families have the port in the same place.
bool bind_port(int socket, const addrinfo& like, std::uint16_t port) {
  const sockaddr_in6 any{.sin6_family = static_cast<sa_family_t>(like.ai_family), .sin6_port = htons(port)};
  return ::bind(socket, reinterpret_cast<const sockaddr*>(&any), like.ai_addrlen) == 0;
}

Address address_of(int socket, int (*name_of)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (name_of(socket, address, &size) != 0 ||
      ::getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return {};
  return {plain_host(host.data()), static_cast<std::uint16_t>(std::stoi(port.data()))};
}

}  // namespace

Fd listen_on(const Address& address) {
  const bool is_everywhere = address.host == "*";
  Fd socket =
      open_tcp(is_everywhere ? Address{"::", address.port} : address_to_bind(address), start_listening);
  if (!socket && is_everywhere && errno != EADDRINUSE)
    socket = open_tcp({"0.0.0.0", address.port}, start_listening);
  if (!socket) fail_errno("cannot listen on {}", address.str());
  return socket;
}

Fd start_connecting(const Address& numeric, std::uint16_t from_port) {
  return open_tcp(numeric, [&](int socket, const addrinfo& address) {
    return (from_port == 0 || bind_port(socket, address, from_port)) &&
           (::connect(socket, address.ai_addr, address.ai_addrlen) == 0 || errno == EINPROGRESS);
  });
}

Address local_address(int socket) { return address_of(socket, ::getsockname); }
Address remote_address(int socket) { return address_of(socket, ::getpeername); }

SimultaneousOpen::SimultaneousOpen(Loop& loop, Address numeric, std::uint16_t from_port,
                                   std::function<void(Fd)> done)
    : loop_(loop), address_(std::move(numeric)), from_port_(from_port), done_(std::move(done)) {
  give_up_.set(Time::clock::now() + open_time);
  attempt();
}

// The other PC refuses what comes before it has dialled.
void SimultaneousOpen::attempt() {
  watch_.reset();
  socket_ = {};
  socket_ = start_connecting(address_, from_port_);
  const auto try_again = [this] { again_.set(Time::clock::now() + refusal_pause); };
  if (!socket_) return try_again();
  watch_.emplace(loop_, socket_.get()).when_writable([this, try_again] {
    remote_address(socket_.get()).port != 0 ? finish(std::move(socket_)) : try_again();
  });
}

void SimultaneousOpen::finish(Fd socket) {
  watch_.reset();
  socket_ = {};
  again_.set(never);
  give_up_.set(never);
  std::exchange(done_, nullptr)(std::move(socket));
}

}  // namespace warmgrid::link
