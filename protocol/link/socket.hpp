// ZeroMQ sockets and their monitors on a loop. Only this folder's sources include it.
#pragma once

#include <cerrno>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <zmq.hpp>

#include "protocol/link/listener.hpp"

namespace warmgrid::link {

inline constexpr int batch_messages = 256;  // delivered before timers and posted work get a turn
inline constexpr int linger_ms = 200;       // for sent messages to leave when their socket closes
inline constexpr auto opening_time = std::chrono::seconds(15);  // from TCP's connect to an open connection

zmq::context_t& context_of(Loop& loop);

// A signal can interrupt even a ZeroMQ call that does not wait.
template <class Call>
int uninterrupted(Call call) {
  int result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// Calls `on_ready` whenever messages may be waiting, and again later until receive() has found none.
// ZeroMQ's descriptor signals only edges, and any call on the socket may swallow one; this class hides that.
// It may be destroyed from inside `on_ready`.
class Socket {
 public:
  enum class Part { last, more_follow };
  enum class Sent { queued, queue_full, peer_gone };

  // Throws when the process is out of descriptors.
  Socket(Loop& loop, zmq::socket_type type, std::function<void()> on_ready);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  [[nodiscard]] zmq::socket_t& raw() { return socket_; }
  // Sets the options that both ends of a connection share.
  void prepare_for_tcp(const Listener::Bounds& bounds, const Address& numeric);
  // These set errno when they fail.
  [[nodiscard]] bool bind(const std::string& endpoint);
  [[nodiscard]] bool connect(const std::string& endpoint);
  bool unbind();
  // Nothing but destruction may follow.
  void close();

  bool receive(zmq::message_t& part);
  Sent send(std::string_view bytes, Part part = Part::last);
  // Asks for another call of `on_ready`, from the loop.
  void look_again();

 private:
  struct Turns;

  zmq::socket_t socket_;
  std::optional<FdWatch> watch_;
  std::shared_ptr<Turns> turns_;
};

// Reports the TCP connections of a socket, and loses no event. Make it before that socket binds or
// connects, and destroy it first.
class Monitor {
 public:
  struct Event {
    int kind;  // a ZMQ_EVENT_ value
    int fd;    // where the kind has one
  };

  Monitor(Loop& loop, Socket& subject, int kinds, std::function<void()> on_ready);
  ~Monitor();

  std::optional<Event> next();
  // Blocks until ZeroMQ has finished with a subject that was closed, which its linger time bounds.
  void await_end();

 private:
  Socket& subject_;
  Socket events_;
};

}  // namespace warmgrid::link
