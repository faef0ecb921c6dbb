#include "protocol/link/dialer.hpp"

#include <cassert>
#include <utility>

#include "protocol/link/resolver.hpp"
#include "protocol/link/socket.hpp"
#include "protocol/link/wire.hpp"
#include "warmgrid/error.hpp"

namespace warmgrid::link {
namespace {

using namespace std::chrono_literals;

constexpr Duration first_pause = 20ms;
constexpr Duration longest_pause = 2s;
constexpr Duration connect_time = 4s;  // for TCP, to each address of the host
// A connection that ends sooner keeps the back-off, so a listener that cuts us at once is not hammered.
constexpr Duration steady_time = 1s;
// ZeroMQ must never reconnect by itself. Switching that off would make it drop the last messages received.
constexpr int zeromq_reconnect_ms = 1'000'000'000;

constexpr int watched_events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_DISCONNECTED |
                               ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

Duration with_jitter(Duration pause) {
  const auto random = random_bytes<Nonce>().prefix();
  return pause - Duration(random % (pause / 2).count());
}

}  // namespace

struct Dialer::Impl : std::enable_shared_from_this<Impl> {
  struct Attempt {
    Attempt(Loop& loop, Impl& impl)
        : dealer(loop, zmq::socket_type::dealer, [&impl] { impl.shared_from_this()->deliver(); }),
          monitor(loop, dealer, watched_events, [&impl] { impl.read_monitor(); }) {}

    Socket dealer;
    Monitor monitor;
    std::optional<Wire> wire;
    std::optional<Time> opened;
    bool refused = false;
    bool ended = false;      // TCP has closed, and its last messages may still be queued
    bool abandoned = false;  // nothing more is sent or delivered
    bool audit_due = false;
  };

  Impl(Loop& on, const LinkKeyPair& own_keys, Listener::Bounds own_bounds, Handlers own_handlers)
      : loop(on), keys(own_keys), bounds(own_bounds), handlers(std::move(own_handlers)) {
    timer.emplace(loop, [this] { shared_from_this()->on_timer(); });
    timer->set(Time::clock::now());
  }

  void stop() {
    if (is_open() && !attempt->ended) attempt->dealer.raw().set(zmq::sockopt::linger, linger_ms);
    attempt.reset();
    lookup.reset();
    timer.reset();
  }

  [[nodiscard]] bool stopped() const { return !timer; }
  [[nodiscard]] bool is_open() const { return attempt && attempt->opened && !attempt->abandoned; }

  void on_timer() {
    if (!attempt) return dial();
    if (!attempt->opened) return end_attempt();
    attempt->audit_due = false;

    // A message that never ends wakes nobody.
    attempt->wire->is_hoarding(bounds.message_bytes) ? abandon() : audit_soon();
  }

  void audit_soon() {
    if (attempt->wire && attempt->opened && !std::exchange(attempt->audit_due, true)) {
      timer->set(Time::clock::now() + audit_interval);
    }
  }

  void dial() {
    const auto endpoint = handlers.locate();
    if (stopped()) return;
    if (!endpoint) return report(Loss::unreachable);
    listener_key = endpoint->key;
    if (is_numeric(endpoint->address)) return try_addresses({endpoint->address});
    try {
      lookup.emplace(loop, endpoint->address, [this](std::vector<Address> found) {
        lookup.reset();
        shared_from_this()->try_addresses(std::move(found));
      });
    } catch (const std::system_error&) {
      report(Loss::unreachable);  // out of threads, which may pass
    }
  }

  void try_addresses(std::vector<Address> addresses) {
    untried = std::move(addresses);
    while (!untried.empty()) {
      const Address address = std::move(untried.front());
      untried.erase(untried.begin());
      if (connect(address)) return timer->set(Time::clock::now() + connect_time);
      attempt.reset();
    }
    report(Loss::unreachable);
  }

  bool connect(const Address& address) {
    try {
      attempt.emplace(loop, *this);
    } catch (const Error&) {
      return false;  // out of descriptors, which may pass
    }
    attempt->dealer.prepare_for_tcp(bounds, address);
    zmq::socket_t& dealer = attempt->dealer.raw();
    dealer.set(zmq::sockopt::reconnect_ivl, zeromq_reconnect_ms);
    // Nobody can guess this id, and so nobody can claim it the moment that we are gone.
    dealer.set(zmq::sockopt::routing_id, "w" + random_bytes<Nonce>().str());
    dealer.set(zmq::sockopt::curve_serverkey, listener_key.view());
    dealer.set(zmq::sockopt::curve_publickey, keys.key.view());
    dealer.set(zmq::sockopt::curve_secretkey, keys.secret.view());
    return attempt->dealer.connect("tcp://" + address.str()) &&
           attempt->dealer.send("") == Socket::Sent::queued;
  }

  // Calls no handler.
  void read_monitor() {
    while (const auto event = attempt->monitor.next()) {
      if (event->kind == ZMQ_EVENT_CONNECTED) {
        attempt->wire.emplace(event->fd);
        timer->set(Time::clock::now() + opening_time);
      } else {
        attempt->refused |= event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
        attempt->ended = true;
        attempt->dealer.look_again();
      }
    }
  }

  void deliver() {
    zmq::message_t message;
    for (int count = 0; count < batch_messages; ++count) {
      if (attempt->abandoned) return end_attempt();
      if (!attempt->dealer.receive(message)) return attempt->ended ? end_attempt() : audit_soon();
      take(message);
      if (stopped()) return;
    }
  }

  void take(const zmq::message_t& message) {
    const bool opening = !attempt->opened;
    if (message.more() || message.size() > bounds.message_bytes || message.empty() != opening) {
      return abandon();
    }
    if (!opening) {
      attempt->wire->note_message();
      return handlers.on_message(message.to_string_view());
    }
    read_monitor();  // for the wire
    attempt->opened = Time::clock::now();
    timer->set(never);
    handlers.on_opened();
  }

  void abandon() {
    attempt->abandoned = true;
    attempt->dealer.look_again();
  }

  void end_attempt() {
    const std::optional<Time> opened = attempt->opened;
    const bool refused = attempt->refused;
    attempt.reset();
    if (!opened && !refused) return try_addresses(std::move(untried));
    if (opened && Time::clock::now() - *opened >= steady_time) pause = first_pause;
    report(opened ? Loss::broken : Loss::refused);
  }

  void report(Loss loss) {
    timer->set(Time::clock::now() + with_jitter(pause));
    pause = std::min(2 * pause, longest_pause);
    handlers.on_lost(loss);
  }

  Loop& loop;
  LinkKeyPair keys;
  Listener::Bounds bounds;
  Handlers handlers;
  Duration pause = first_pause;
  LinkKey listener_key;
  std::vector<Address> untried;
  // Times the pause, then the attempt, then the audits. Empty once stopped, which any handler may bring
  // about.
  std::optional<Timer> timer;
  std::optional<Lookup> lookup;
  std::optional<Attempt> attempt;
};

Dialer::Dialer(Loop& loop, const LinkKeyPair& keys, Listener::Bounds bounds, Handlers handlers)
    : impl_(std::make_shared<Impl>(loop, keys, bounds, std::move(handlers))) {}

Dialer::~Dialer() { impl_->stop(); }

void Dialer::send(std::string_view message) {
  assert(!message.empty());
  if (!impl_->is_open() || impl_->attempt->ended) return;
  if (impl_->attempt->dealer.send(message) != Socket::Sent::queued) impl_->abandon();
}

void Dialer::redial() {
  if (impl_->is_open()) impl_->abandon();
}

}  // namespace warmgrid::link
