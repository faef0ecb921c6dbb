// TLS 1.3 with a pre-shared key, on a socket that does not block. It carries messages, each after its 32-bit
// length. A fresh X25519 exchange keeps old traffic secret if the key is stolen.
//
// It needs only OpenSSL, since the library in an MPI rank has it too.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

struct ssl_st;

namespace warmgrid::link {

class TlsSession {
 public:
  using Key = std::array<unsigned char, 32>;
  struct Keys {
    std::string name;  // by which a dialer names its key; a listener has none
    std::function<std::optional<Key>(std::string_view name)> find;
  };
  enum class Progress { done, waits, ended };

  // The caller keeps the socket open.
  TlsSession(int socket, Keys keys, std::size_t most_message_bytes);
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;
  ~TlsSession();

  // These two wait for the socket to be readable. Flush after them.
  Progress secure();
  // The message lasts until the next call.
  Progress read(std::string_view& message);

  // These two return false if the connection has ended. The message is both parts.
  bool write(std::string_view head, std::string_view rest);
  bool flush();
  [[nodiscard]] std::size_t unsent() const { return outgoing_.size() - sent_; }

 private:
  Progress progress_after(int result);

  int socket_;
  Keys keys_;
  std::size_t most_message_bytes_;
  std::string outgoing_;  // encrypted
  std::size_t sent_ = 0;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  std::uint32_t length_ = 0;  // of the message that is coming
  std::string incoming_;
  std::size_t filled_ = 0;  // of those two
};

}  // namespace warmgrid::link
