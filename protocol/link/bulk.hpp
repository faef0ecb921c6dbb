// The bulk link: messages over TLS 1.3, between members who know each other's link keys.
//
// It keeps the promises of Dialer and Listener. It encrypts several times as fast, and on the loop's own
// thread.
#pragma once

#include "base/os/files.hpp"
#include "protocol/link/dialer.hpp"

namespace warmgrid::link {

class BulkDialer {
 public:
  BulkDialer(Loop& loop, const LinkKeyPair& keys, Listener::Bounds bounds, Dialer::Handlers handlers);
  ~BulkDialer();

  // The message is both parts.
  void send(std::string_view head, std::string_view rest = {});
  void redial();
  // Goes on with this connection in place of its attempt. False if it is open already.
  bool adopt(Fd socket, const LinkKey& listener);
  // Ends the open connection, and gives its socket.
  Fd release();
  // Of the latest attempt.
  [[nodiscard]] std::uint16_t local_port() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

class BulkListener {
 public:
  BulkListener(Loop& loop, const LinkKeyPair& keys, const Address& address, Listener::Bounds bounds,
               Listener::Handlers handlers);
  ~BulkListener();

  [[nodiscard]] std::uint16_t port() const;
  void send(ConnectionId connection, std::string_view head, std::string_view rest = {});
  void cut(ConnectionId connection);
  // The same, but it gives the socket.
  Fd release(ConnectionId connection);
  // As if it had accepted the connection.
  void adopt(Fd socket);
  // Of one that is open.
  [[nodiscard]] std::uint16_t remote_port(ConnectionId connection) const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace warmgrid::link
