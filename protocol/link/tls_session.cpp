#include "protocol/link/tls_session.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <utility>

namespace warmgrid::link {
namespace {

constexpr std::size_t record_bytes = 16 << 10;
constexpr std::size_t read_ahead_bytes = 128 << 10;
constexpr std::size_t kept_buffer_bytes = 512 << 10;
constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};

const TlsSession::Keys& keys_of(SSL* tls) {
  return *static_cast<const TlsSession::Keys*>(SSL_get_app_data(tls));
}

// It takes the first that is offered, or fails the handshake.
int find_key(SSL* tls, const unsigned char* name, std::size_t size, SSL_SESSION** found) {
  const auto key = keys_of(tls).find({reinterpret_cast<const char*>(name), size});
  std::unique_ptr<SSL_SESSION, void (*)(SSL_SESSION*)> session(SSL_SESSION_new(), SSL_SESSION_free);
  const bool is_made =
      key && session && SSL_SESSION_set1_master_key(session.get(), key->data(), key->size()) == 1 &&
      SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(tls, aes_128_gcm_sha256.data())) == 1 &&
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
  *found = is_made ? session.release() : nullptr;
  return is_made ? 1 : 0;
}

int offer_key(SSL* tls, const EVP_MD*, const unsigned char** name, std::size_t* size, SSL_SESSION** session) {
  *name = reinterpret_cast<const unsigned char*>(keys_of(tls).name.data());
  *size = keys_of(tls).name.size();
  return find_key(tls, *name, *size, session);
}

// It is never freed, since threads may use it while the program exits.
SSL_CTX* shared_context() {
  static SSL_CTX* const context = [] {
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
    SSL_CTX* made = SSL_CTX_new(TLS_method());
    if (made == nullptr || SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION) != 1 ||
        SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") != 1 ||
        SSL_CTX_set1_groups_list(made, "X25519") != 1)
      return static_cast<SSL_CTX*>(nullptr);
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
  if (writer == nullptr) return nullptr;
  BIO_set_data(writer, &text);
  BIO_set_init(writer, 1);
  return writer;
}

}  // namespace

TlsSession::TlsSession(int socket, Keys keys, std::size_t most_message_bytes)
    : socket_(socket),
      keys_(std::move(keys)),
      most_message_bytes_(most_message_bytes),
      tls_(SSL_new(shared_context()), SSL_free) {
  if (!tls_) return;
  SSL_set_rfd(tls_.get(), socket);
  SSL_set0_wbio(tls_.get(), writer_to(outgoing_));
  SSL_set_app_data(tls_.get(), &keys_);
  keys_.name.empty() ? SSL_set_accept_state(tls_.get()) : SSL_set_connect_state(tls_.get());
}

TlsSession::~TlsSession() = default;

// `result` is that of an OpenSSL call that could not go on.
TlsSession::Progress TlsSession::progress_after(int result) {
  if (SSL_get_error(tls_.get(), result) == SSL_ERROR_WANT_READ) return Progress::waits;
  ERR_clear_error();
  return Progress::ended;
}

// A listener that ignores the pre-shared key, and shows a certificate, has proved nothing.
TlsSession::Progress TlsSession::secure() {
  if (!tls_) return Progress::ended;
  ERR_clear_error();
  const int result = SSL_do_handshake(tls_.get());
  if (result != 1) return progress_after(result);
  return SSL_session_reused(tls_.get()) == 1 ? Progress::done : Progress::ended;
}

TlsSession::Progress TlsSession::read(std::string_view& message) {
  if (ERR_peek_error() != 0) ERR_clear_error();
  while (true) {
    const bool is_length = filled_ < sizeof length_;
    char* const target =
        is_length ? reinterpret_cast<char*>(&length_) + filled_ : incoming_.data() + filled_ - sizeof length_;
    const int got =
        SSL_read(tls_.get(), target, static_cast<int>((is_length ? 0 : length_) + sizeof length_ - filled_));
    if (got <= 0) return progress_after(got);
    filled_ += got;
    if (filled_ < sizeof length_) continue;
    if (length_ == 0 || length_ > most_message_bytes_) return Progress::ended;
    if (incoming_.size() < length_) incoming_.resize(length_);
    if (filled_ < sizeof length_ + length_) continue;
    filled_ = 0;
    message = {incoming_.data(), length_};
    return Progress::done;
  }
}

bool TlsSession::write(std::string_view head, std::string_view rest) {
  const auto size = static_cast<std::uint32_t>(head.size() + rest.size());
  std::string first(reinterpret_cast<const char*>(&size), sizeof size);
  for (std::string_view* part : {&head, &rest}) {
    const std::string_view start = part->substr(0, record_bytes - first.size());
    first += start;
    part->remove_prefix(start.size());
  }
  for (const std::string_view part : {std::string_view(first), head, rest}) {
    if (!part.empty() && SSL_write(tls_.get(), part.data(), static_cast<int>(part.size())) <= 0) return false;
  }
  return true;
}

bool TlsSession::flush() {
  if (outgoing_.empty()) return true;
  const ssize_t written = ::send(socket_, outgoing_.data() + sent_, unsent(), MSG_NOSIGNAL);
  if (written < 0) return errno == EAGAIN || errno == EINTR;
  sent_ += written;
  if (sent_ > outgoing_.size() / 2) outgoing_.erase(0, std::exchange(sent_, 0));
  if (outgoing_.empty() && outgoing_.capacity() > kept_buffer_bytes) outgoing_.shrink_to_fit();
  return true;
}

}  // namespace warmgrid::link
