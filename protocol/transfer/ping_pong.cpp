#include "protocol/transfer/ping_pong.hpp"

#include "base/errors.hpp"
#include "protocol/transfer/meeting.hpp"

namespace warmgrid::transfer {
namespace {

constexpr std::chrono::seconds ping_patience{5};  // for the connection, or any one reply
constexpr std::chrono::milliseconds run_time{250};
constexpr std::uint32_t most_repetitions = 1000;

static_assert(2 * limits::ping_bytes / limits::chunk_bytes <= unanswered_requests);

class Player {
 public:
  Player(const LinkKeyPair& keys, const link::Endpoint& server, const link::Endpoint& origin,
         std::uint64_t bytes, Throttle& throttle)
      : bytes_(bytes),
        throttle_(throttle),
        dialer_(loop_, keys, server, server == origin ? std::nullopt : std::optional(origin),
                {.on_opened = [this] { serve(); },
                 .on_message = [this](std::string_view message) { on_reply(message); },
                 .on_lost =
                     [this](link::Dialer::Loss loss) {
                       if (loss == link::Dialer::Loss::broken) loop_.stop();
                     }}) {}

  std::optional<PingRun> play(const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [this] { loop_.stop(); });
    give_up_.set(Time::clock::now() + ping_patience);
    loop_.run();
    return finished_ ? std::optional(run_) : std::nullopt;
  }

 private:
  void ping(std::uint64_t there, std::uint64_t back) {
    Request request = request_for(Request::PING, {});
    request.set_length(back);
    ++awaited_;
    throttle_.pay(there);
    dialer_.link().send(head_of(request), std::string_view(filling_).substr(0, there));
  }

  // A large message goes in pieces. The server answers in order, so its own begins when all of ours has come.
  void serve() {
    if (bytes_ <= limits::chunk_bytes) return ping(bytes_, bytes_);
    for (const bool outward : {true, false}) {
      for (std::uint64_t at = 0; at < bytes_; at += limits::chunk_bytes) {
        const std::uint64_t piece = std::min<std::uint64_t>(bytes_ - at, limits::chunk_bytes);
        ping(outward ? piece : 0, outward ? 0 : piece);
      }
    }
  }

  void on_reply(std::string_view message) {
    Reply reply;
    if (!decode(message, reply) || reply.status() != Reply::OK || awaited_ == 0) return loop_.stop();
    throttle_.pay(message.size());
    const Time now = Time::clock::now();
    give_up_.set(now + ping_patience);
    if (--awaited_ > 0) return;
    // The first exchange warms the way, and does not count.
    if (started_ != never) run_ = {run_.repetitions + 1, now - started_};
    started_ = std::min(started_, now);
    finished_ = run_.repetitions >= most_repetitions || (run_.repetitions >= 2 && run_.time >= run_time);
    finished_ ? loop_.stop() : serve();
  }

  std::uint64_t bytes_;
  Throttle& throttle_;
  std::string filling_ = std::string(limits::chunk_bytes, '.');
  int awaited_ = 0;
  Time started_ = never;
  PingRun run_;
  bool finished_ = false;
  link::Loop loop_;
  link::Timer give_up_{loop_, [this] { loop_.stop(); }};
  PeerDialer dialer_;
};

}  // namespace

PingRun play_ping_pong(const LinkKeyPair& keys, const link::Endpoint& server, const link::Endpoint& origin,
                       std::uint64_t bytes, Throttle& throttle, const std::stop_token& stop) {
  const std::optional<PingRun> rally =
      Player(keys, server, origin, std::min<std::uint64_t>(bytes, limits::ping_bytes), throttle).play(stop);
  if (!rally)
    fail("nothing answers at {}", server.address.port != 0 ? server.address.str() : server.address.host);
  return *rally;
}

}  // namespace warmgrid::transfer
