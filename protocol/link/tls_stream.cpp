#include "protocol/link/tls_stream.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <array>

#include "base/errors.hpp"

namespace warmgrid::link {

// What OpenSSL's callbacks need of a stream.
struct Secrets {
  LinkKeyPair own;
  LinkKey other;
};

namespace {

constexpr std::size_t record_bytes = 16 * KiB;
constexpr std::size_t read_ahead_bytes = 128 * KiB;
constexpr std::size_t kept_buffer_bytes = 512 * KiB;
constexpr int messages_per_turn = 16;
constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};
constexpr int keepalive_idle = 60;  // seconds

SSL_SESSION* session_for(SSL* tls, const Secrets& secrets) {
  const std::optional<Seed> key = shared_secret(secrets.own, secrets.other);
  std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> session(SSL_SESSION_new(), SSL_SESSION_free);
  const bool is_made =
      key && session &&
      SSL_SESSION_set1_master_key(session.get(), key->bytes.data(), key->bytes.size()) == 1 &&
      SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(tls, aes_128_gcm_sha256.data())) == 1 &&
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
  return is_made ? session.release() : nullptr;
}

int offer_key(SSL* tls, const EVP_MD*, const unsigned char** name, std::size_t* size, SSL_SESSION** session) {
  const auto& secrets = *static_cast<const Secrets*>(SSL_get_app_data(tls));
  *name = secrets.own.key.bytes.data();
  *size = secrets.own.key.bytes.size();
  return (*session = session_for(tls, secrets)) != nullptr ? 1 : 0;
}

// It takes the first that is offered, or fails the handshake.
int find_key(SSL* tls, const unsigned char* name, std::size_t size, SSL_SESSION** session) {
  auto& secrets = *static_cast<Secrets*>(SSL_get_app_data(tls));
  const auto key = LinkKey::from({reinterpret_cast<const char*>(name), size});
  if (!key) return 0;
  secrets.other = *key;
  return (*session = session_for(tls, secrets)) != nullptr ? 1 : 0;
}

// It is never freed, since threads may use it while the program exits.
SSL_CTX* shared_context() {
  static SSL_CTX* const context = [] {
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr || SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") != 1 ||
        SSL_CTX_set1_groups_list(made, "X25519") != 1)
      fail("OpenSSL could not start");
    SSL_CTX_set_psk_use_session_callback(made, offer_key);
    SSL_CTX_set_psk_find_session_callback(made, find_key);
    SSL_CTX_set_session_cache_mode(made, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(made, 0);
    SSL_CTX_set_options(made, SSL_OP_NO_TICKET);
    SSL_CTX_set_read_ahead(made, 1);
    SSL_CTX_set_default_read_buffer_len(made, read_ahead_bytes);
    return made;
  }();
  return context;
}

// Appends to a string. So a message's records leave in one call, and a closed socket raises no SIGPIPE.
BIO* writer_to(std::string& text) {
  static BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "string");
    BIO_meth_set_write(made, [](BIO* self, const char* bytes, int size) {
      static_cast<std::string*>(BIO_get_data(self))->append(bytes, size);
      return size;
    });
    BIO_meth_set_ctrl(made,
                      [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  BIO* const writer = BIO_new(method);
  if (writer == nullptr) fail("OpenSSL is out of memory");
  BIO_set_data(writer, &text);
  BIO_set_init(writer, 1);
  return writer;
}

}  // namespace

struct TlsStream::Impl : std::enable_shared_from_this<Impl> {
  Impl(Loop& on, Fd given, const Secrets& keys, bool is_listener, Listener::Bounds limits, Handlers callbacks)
      : loop(on), socket(std::move(given)), secrets(keys), bounds(limits), handlers(std::move(callbacks)) {
    if (!tls || SSL_set_rfd(tls.get(), socket.get()) != 1) fail("OpenSSL is out of memory");
    SSL_set0_wbio(tls.get(), writer_to(outgoing));
    SSL_set_app_data(tls.get(), &secrets);
    is_listener ? SSL_set_accept_state(tls.get()) : SSL_set_connect_state(tls.get());
    const int on_flag = 1;
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on_flag, sizeof on_flag);
    ::setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on_flag, sizeof on_flag);
    ::setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &keepalive_idle, sizeof keepalive_idle);
    watch.emplace(loop, socket.get());
    watch->when_writable([this] {
      handlers.on_connected();
      shared_from_this()->read();
    });
  }

  void close() {
    watch.reset();
    socket = {};
  }

  void end() {
    if (!socket) return;
    close();
    loop.post([self = weak_from_this()] {
      if (const auto alive = self.lock()) alive->handlers.on_ended();
    });
  }

  // `result` is that of an OpenSSL call that could not go on.
  void wait_or_end(int result) {
    const bool must_wait = SSL_get_error(tls.get(), result) == SSL_ERROR_WANT_READ;
    ERR_clear_error();
    if (!must_wait) return end();
    flush();
    if (socket) watch->when_readable([this] { shared_from_this()->read(); });
  }

  // A listener that ignores the pre-shared key, and shows a certificate, has proved nothing.
  bool secure() {
    const int result = SSL_do_handshake(tls.get());
    if (result != 1) return wait_or_end(result), false;
    if (SSL_session_reused(tls.get()) != 1) return end(), false;
    is_secured = true;
    flush();
    if (socket) handlers.on_secured(secrets.other);
    return true;
  }

  void read() {
    ERR_clear_error();
    if (!socket || (!is_secured && !secure())) return;
    for (int delivered = 0; socket && delivered < messages_per_turn;) {
      const bool is_length = filled < sizeof length;
      char* const target =
          is_length ? reinterpret_cast<char*>(&length) + filled : incoming.data() + filled - sizeof length;
      const int got =
          SSL_read(tls.get(), target, static_cast<int>((is_length ? 0 : length) + sizeof length - filled));
      if (got <= 0) return wait_or_end(got);
      filled += got;
      if (filled < sizeof length) continue;
      if (length == 0 || length > bounds.message_bytes) return end();
      if (incoming.size() < length) incoming.resize(length);
      if (filled < sizeof length + length) continue;
      filled = 0;
      ++delivered;
      handlers.on_message({incoming.data(), length});
    }
    loop.post([self = weak_from_this()] {
      if (const auto alive = self.lock()) alive->read();
    });
  }

  void send(std::string_view head, std::string_view rest) {
    if (!socket) return;
    const auto size = static_cast<std::uint32_t>(head.size() + rest.size());
    std::string first(reinterpret_cast<const char*>(&size), sizeof size);
    for (std::string_view* part : {&head, &rest}) {
      const std::string_view start = part->substr(0, record_bytes - first.size());
      first += start;
      part->remove_prefix(start.size());
    }
    for (const std::string_view part : {std::string_view(first), head, rest}) {
      if (!part.empty() && SSL_write(tls.get(), part.data(), static_cast<int>(part.size())) <= 0)
        return end();
    }
    outgoing.size() - sent > 2 * bounds.message_bytes* bounds.outgoing_messages ? end() : flush();
  }

  void flush() {
    if (!socket || is_blocked || outgoing.empty()) return;
    const ssize_t written =
        ::send(socket.get(), outgoing.data() + sent, outgoing.size() - sent, MSG_NOSIGNAL);
    if (written < 0 && errno != EAGAIN && errno != EINTR) return end();
    sent += std::max<ssize_t>(written, 0);
    if (sent > outgoing.size() / 2) outgoing.erase(0, std::exchange(sent, 0));
    if (outgoing.empty() && outgoing.capacity() > kept_buffer_bytes) outgoing.shrink_to_fit();
    if (outgoing.empty()) return;
    is_blocked = true;
    watch->when_writable([this] {
      is_blocked = false;
      flush();
    });
  }

  Loop& loop;
  Fd socket;  // closed once it has ended
  Secrets secrets;
  Listener::Bounds bounds;
  Handlers handlers;
  std::optional<FdWatch> watch;
  std::string outgoing;  // encrypted
  std::size_t sent = 0;
  bool is_blocked = false;
  std::unique_ptr<SSL, void (*)(SSL*)> tls{SSL_new(shared_context()), SSL_free};
  bool is_secured = false;
  std::uint32_t length = 0;  // of the message that is coming
  std::string incoming;
  std::size_t filled = 0;  // of those two
};

TlsStream::TlsStream(Loop& loop, Fd socket, const LinkKeyPair& keys, const std::optional<LinkKey>& listener,
                     Listener::Bounds bounds, Handlers handlers)
    : impl_(std::make_shared<Impl>(loop, std::move(socket), Secrets{keys, listener.value_or(LinkKey{})},
                                   !listener, bounds, std::move(handlers))) {}

TlsStream::~TlsStream() { impl_->close(); }

void TlsStream::send(std::string_view head, std::string_view rest) { impl_->send(head, rest); }

void TlsStream::end() { impl_->end(); }

}  // namespace warmgrid::link
