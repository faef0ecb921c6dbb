#include "protocol/transfer/meeting.hpp"

#include "warmgrid/error.hpp"

namespace warmgrid::transfer {
namespace {

using namespace std::chrono_literals;

constexpr Duration answer_time = 2s;
constexpr Duration direct_time = 200ms;

}  // namespace

Meeting::Meeting(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& origin,
                 link::Endpoint other, Side side, std::function<void(Fd)> done)
    : loop_(loop),
      other_(std::move(other)),
      done_(std::move(done)),
      to_origin_(
          loop, keys, link_bounds,
          {.locate = [this, origin] { return opening_ || !done_ ? std::nullopt : std::optional(origin); },
           .on_opened = [this, side] { ask(side); },
           .on_message = std::bind_front(&Meeting::on_reply, this),
           .on_lost = [](link::Dialer::Loss) {}}) {
  give_up_.set(Time::clock::now() + answer_time);
}

void Meeting::ask(Side side) {
  Request request = request_for(side == Side::caller ? Request::CALL : Request::COME, {});
  to_origin_.send(head_of(request), other_.key.view());
}

void Meeting::on_reply(std::string_view message) {
  if (opening_ || !done_) return;
  Reply reply;
  const auto host = decode(message, reply);
  if (reply.status() != Reply::OK || host != other_.address.host) return finish({});
  give_up_.set(never);
  opening_.emplace(loop_, link::Address{other_.address.host, static_cast<std::uint16_t>(reply.port())},
                   to_origin_.local_port(), std::bind_front(&Meeting::finish, this));
}

void Meeting::finish(Fd socket) {
  give_up_.set(never);
  std::exchange(done_, nullptr)(std::move(socket));
}

PeerDialer::PeerDialer(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& peer,
                       const std::optional<link::Endpoint>& origin, link::Dialer::Handlers handlers)
    : is_meeting_(origin.has_value()),
      start_meeting_(loop,
                     [=, this, &loop] {
                       meeting_.emplace(loop, keys, *origin, peer, Meeting::Side::caller,
                                        [this, peer](Fd socket) {
                                          is_meeting_ = socket && dialer_.adopt(std::move(socket), peer.key);
                                          meeting_.reset();
                                        });
                     }),
      dialer_(loop, keys, link_bounds, watching(peer, std::move(handlers))) {
  if (origin) start_meeting_.set(Time::clock::now() + (peer.address.port == 0 ? Duration{} : direct_time));
}

link::Dialer::Handlers PeerDialer::watching(const link::Endpoint& peer, link::Dialer::Handlers handlers) {
  handlers.locate = [peer] { return peer.address.port != 0 ? std::optional(peer) : std::nullopt; };
  handlers.on_opened = [this, then = std::move(handlers.on_opened)] {
    is_meeting_ = false;
    start_meeting_.set(never);
    meeting_.reset();
    then();
  };
  return handlers;
}

}  // namespace warmgrid::transfer
