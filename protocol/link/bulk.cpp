// A listener's first message says whether it admits the dialer's key.
#include "protocol/link/bulk.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <map>

#include "base/errors.hpp"
#include "protocol/link/redialing.hpp"
#include "protocol/link/tls_stream.hpp"

namespace warmgrid::link {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view admitted = "+";
constexpr std::string_view not_admitted = "-";
constexpr Duration handshake_time = 15s;
constexpr Duration accept_pause = 100ms;       // when out of descriptors
constexpr std::size_t most_handshakes = 1024;  // one more displaces the oldest

// A socket on which `use`, such as bind or connect, has been called with the address. None if that fails.
Fd open_tcp(const Address& numeric, const std::function<bool(int socket, const addrinfo& address)>& use) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(numeric.host.c_str(), std::to_string(numeric.port).c_str(), &hints, &found) != 0)
    return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, ::freeaddrinfo);
  Fd socket(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  return socket && use(socket.get(), *address) ? std::move(socket) : Fd();
}

bool start_listening(int socket, const addrinfo& address) {
  const int on = 1;
  const int off = 0;
  ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address.ai_family == AF_INET6) ::setsockopt(socket, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  return ::bind(socket, address.ai_addr, address.ai_addrlen) == 0 && ::listen(socket, SOMAXCONN) == 0;
}

Fd listen_on(const Address& address) {
  const bool is_everywhere = address.host == "*";
  Fd socket =
      open_tcp(is_everywhere ? Address{"::", address.port} : address_to_bind(address), start_listening);
  if (!socket && is_everywhere && errno != EADDRINUSE)
    socket = open_tcp({"0.0.0.0", address.port}, start_listening);
  if (!socket) fail_errno("cannot listen on {}", address.str());
  return socket;
}

// `name_of` is getsockname or getpeername.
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

struct BulkDialer::Impl : Redialing {
  Impl(Loop& on, const LinkKeyPair& own_keys, Listener::Bounds own_bounds, Dialer::Handlers given)
      : Redialing(on, std::move(given)), keys(own_keys), bounds(own_bounds) {}

  void stop() {
    stream.reset();
    stop_dialing();
  }

  void on_timer() override { stream ? end_attempt(false) : dial(); }

  bool connect(const Endpoint& numeric) override try {
    Fd socket = open_tcp(numeric.address, [](int fd, const addrinfo& address) {
      return ::connect(fd, address.ai_addr, address.ai_addrlen) == 0 || errno == EINPROGRESS;
    });
    if (!socket) return false;
    stream.emplace(
        loop, std::move(socket), keys, numeric.key, bounds,
        TlsStream::Handlers{.on_connected = [this] { timer->set(Time::clock::now() + handshake_time); },
                            .on_secured = [](const LinkKey&) {},
                            .on_message = [this](std::string_view message) { take(message); },
                            .on_ended = [this] { end_attempt(false); }});
    return true;
  } catch (const Error&) {
    return false;  // out of memory or descriptors, which may pass
  }

  void take(std::string_view message) {
    const auto self = shared_from_this();
    if (opened) return handlers.on_message(message);
    if (message != admitted) return end_attempt(true);
    opened = Time::clock::now();
    timer->set(never);
    handlers.on_opened();
  }

  void end_attempt(bool refused) {
    const auto self = shared_from_this();
    stream.reset();
    on_attempt_ended(std::exchange(opened, std::nullopt), refused);
  }

  LinkKeyPair keys;
  Listener::Bounds bounds;
  std::optional<TlsStream> stream;
  std::optional<Time> opened;
};

BulkDialer::BulkDialer(Loop& loop, const LinkKeyPair& keys, Listener::Bounds bounds,
                       Dialer::Handlers handlers)
    : impl_(std::make_shared<Impl>(loop, keys, bounds, std::move(handlers))) {}

BulkDialer::~BulkDialer() { impl_->stop(); }

void BulkDialer::send(std::string_view head, std::string_view rest) {
  if (impl_->opened) impl_->stream->send(head, rest);
}

void BulkDialer::redial() {
  if (impl_->opened) impl_->stream->end();
}

struct BulkListener::Impl : std::enable_shared_from_this<Impl> {
  Impl(Loop& on, const LinkKeyPair& own_keys, const Address& address, Listener::Bounds own_bounds,
       Listener::Handlers given)
      : loop(on), keys(own_keys), bounds(own_bounds), handlers(std::move(given)), socket(listen_on(address)) {
    watch.emplace(loop, socket.get());
    watch->when_readable([this] { accept(); });
  }

  void stop() {
    streams.clear();
    watch.reset();
    socket = {};
  }

  void accept() {
    Fd accepted(::accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!accepted && errno != EAGAIN) return accept_again.set(Time::clock::now() + accept_pause);
    watch->when_readable([this] { accept(); });
    if (!accepted) return;
    if (unopened.size() >= most_handshakes) drop(unopened.begin()->first);
    const ConnectionId id = next_id(last_id);
    const std::string host = address_of(accepted.get(), ::getpeername).host;
    try {
      streams.try_emplace(
          id, loop, std::move(accepted), keys, std::nullopt, bounds,
          TlsStream::Handlers{
              .on_connected = [] {},
              .on_secured = [this, id, host](const LinkKey& key) { shared_from_this()->open(id, key, host); },
              .on_message =
                  [this, id](std::string_view message) {
                    unopened.contains(id) ? drop(id) : shared_from_this()->handlers.on_message(id, message);
                  },
              .on_ended = [this, id] { shared_from_this()->drop(id); }});
    } catch (const Error&) {
      return;  // out of memory, so the dialer tries again
    }
    unopened[id] = Time::clock::now() + handshake_time;
    expiry.set(unopened.begin()->second);
  }

  // One that is not admitted hangs up, or expires.
  void open(ConnectionId id, const LinkKey& key, const std::string& host) {
    const bool is_admitted = handlers.admits(key);
    if (!socket) return;
    streams.at(id).send(is_admitted ? admitted : not_admitted);
    if (!is_admitted) return;
    unopened.erase(id);
    handlers.on_opened(id, key, host);
  }

  void drop(ConnectionId id) {
    streams.erase(id);
    if (unopened.erase(id) == 0) handlers.on_closed(id);
  }

  void expire() {
    while (!unopened.empty() && unopened.begin()->second <= Time::clock::now()) drop(unopened.begin()->first);
    if (!unopened.empty()) expiry.set(unopened.begin()->second);
  }

  Loop& loop;
  LinkKeyPair keys;
  Listener::Bounds bounds;
  Listener::Handlers handlers;
  Fd socket;
  std::uint16_t port = address_of(socket.get(), ::getsockname).port;
  std::optional<FdWatch> watch;
  Timer accept_again{loop, [this] { accept(); }};
  Timer expiry{loop, [this] { expire(); }};
  ConnectionId last_id{};
  std::map<ConnectionId, TlsStream> streams;
  std::map<ConnectionId, Time> unopened;  // and when each expires
};

BulkListener::BulkListener(Loop& loop, const LinkKeyPair& keys, const Address& address,
                           Listener::Bounds bounds, Listener::Handlers handlers)
    : impl_(std::make_shared<Impl>(loop, keys, address, bounds, std::move(handlers))) {}

BulkListener::~BulkListener() { impl_->stop(); }

std::uint16_t BulkListener::port() const { return impl_->port; }

void BulkListener::send(ConnectionId connection, std::string_view head, std::string_view rest) {
  if (const auto found = impl_->streams.find(connection); found != impl_->streams.end())
    found->second.send(head, rest);
}

void BulkListener::cut(ConnectionId connection) {
  if (const auto found = impl_->streams.find(connection); found != impl_->streams.end()) found->second.end();
}

}  // namespace warmgrid::link
