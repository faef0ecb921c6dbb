// A listener's first message says whether it admits the dialer's key.
#include "protocol/link/bulk.hpp"

#include <sys/socket.h>

#include <map>

#include "base/errors.hpp"
#include "protocol/link/redialing.hpp"
#include "protocol/link/tcp.hpp"
#include "protocol/link/tls_stream.hpp"

namespace warmgrid::link {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view admitted = "+";
constexpr std::string_view not_admitted = "-";
constexpr Duration handshake_time = 15s;
constexpr Duration accept_pause = 100ms;       // when out of descriptors
constexpr std::size_t most_handshakes = 1024;  // one more displaces the oldest

}  // namespace

struct BulkDialer::Impl : Redialing {
  Impl(Loop& on, const LinkKeyPair& own_keys, Listener::Bounds own_bounds, Dialer::Handlers given)
      : Redialing(on, std::move(given)), keys(own_keys), bounds(own_bounds) {}

  void stop() {
    stream.reset();
    stop_dialing();
  }

  void on_timer() override { stream ? end_attempt(false) : dial(); }

  bool connect(const Endpoint& numeric) override {
    return secure(start_connecting(numeric.address), numeric.key);
  }

  bool adopt(Fd socket, const LinkKey& key) {
    if (opened) return false;
    timer->set(Time::clock::now() + handshake_time);
    return secure(std::move(socket), key);
  }

  bool secure(Fd socket, const LinkKey& key) try {
    if (!socket) return false;
    local_port = local_address(socket.get()).port;
    stream.emplace(
        loop, std::move(socket), keys, key, bounds,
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
  std::uint16_t local_port = 0;
};

BulkDialer::BulkDialer(Loop& loop, const LinkKeyPair& keys, Listener::Bounds bounds,
                       Dialer::Handlers handlers)
    : impl_(std::make_shared<Impl>(loop, keys, bounds, std::move(handlers))) {}

BulkDialer::~BulkDialer() { impl_->stop(); }

void BulkDialer::send(std::string_view head, std::string_view rest) {
  if (impl_->opened) impl_->stream->send(head, rest);
}

bool BulkDialer::adopt(Fd socket, const LinkKey& listener) {
  return impl_->adopt(std::move(socket), listener);
}

Fd BulkDialer::release() { return impl_->opened ? impl_->stream->release() : Fd(); }

std::uint16_t BulkDialer::local_port() const { return impl_->local_port; }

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
    if (accepted) adopt(std::move(accepted));
  }

  void adopt(Fd accepted) {
    if (unopened.size() >= most_handshakes) drop(unopened.begin()->first);
    const ConnectionId id = next_id(last_id);
    const Address from = remote_address(accepted.get());
    try {
      streams.try_emplace(
          id, loop, std::move(accepted), keys, std::nullopt, bounds,
          TlsStream::Handlers{
              .on_connected = [] {},
              .on_secured = [this, id, from](const LinkKey& key) { shared_from_this()->open(id, key, from); },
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
  void open(ConnectionId id, const LinkKey& key, const Address& from) {
    const bool is_admitted = handlers.admits(key);
    if (!socket) return;
    streams.at(id).send(is_admitted ? admitted : not_admitted);
    if (!is_admitted) return;
    unopened.erase(id);
    ports[id] = from.port;
    handlers.on_opened(id, key, from.host);
  }

  void drop(ConnectionId id) {
    streams.erase(id);
    ports.erase(id);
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
  std::uint16_t port = local_address(socket.get()).port;
  std::optional<FdWatch> watch;
  Timer accept_again{loop, [this] { accept(); }};
  Timer expiry{loop, [this] { expire(); }};
  ConnectionId last_id{};
  std::map<ConnectionId, TlsStream> streams;
  std::map<ConnectionId, std::uint16_t> ports;  // of the other ends
  std::map<ConnectionId, Time> unopened;        // and when each expires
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

Fd BulkListener::release(ConnectionId connection) { return impl_->streams.at(connection).release(); }

void BulkListener::adopt(Fd socket) { impl_->adopt(std::move(socket)); }

std::uint16_t BulkListener::remote_port(ConnectionId connection) const { return impl_->ports.at(connection); }

void BulkListener::cut(ConnectionId connection) {
  if (const auto found = impl_->streams.find(connection); found != impl_->streams.end()) found->second.end();
}

}  // namespace warmgrid::link
