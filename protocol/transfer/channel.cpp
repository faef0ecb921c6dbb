#include "protocol/transfer/channel.hpp"

#include <fmt/core.h>

namespace warmgrid::transfer {
namespace {

using namespace std::chrono_literals;
using Loss = link::Dialer::Loss;

constexpr Duration holder_silence = 5s;
constexpr Duration origin_silence = 15s;
// A holder that turns connections away outright gets less time than a silent one.
constexpr Duration holder_unreachable = 1s;
// Offers that wait for a slow disk must leave slots for everything else.
constexpr int unanswered_offers = unanswered_requests / 2;

}  // namespace

Channel::Channel(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& server, Role role,
                 OnNews on_news, const std::optional<link::Endpoint>& origin)
    : role_(role), can_redial_(server.address.port != 0), on_news_(std::move(on_news)) {
  const auto on_opened = [this] {
    open_ = true;
    on_news_(0);
  };
  dialer_.emplace(loop, keys, server, origin,
                  link::Dialer::Handlers{.on_opened = on_opened,
                                         .on_message = std::bind_front(&Channel::on_message, this),
                                         .on_lost = std::bind_front(&Channel::on_lost, this)});
}

bool Channel::may_offer() const {
  const auto is_offer = [](const auto& entry) { return entry.second.window == nullptr; };
  return has_slot() && std::ranges::count_if(unanswered_, is_offer) < unanswered_offers;
}

void Channel::ask(Request request, std::string_view data, OnReply on_reply) {
  assert(has_slot());
  Unanswered entry{.window = nullptr, .on_reply = std::move(on_reply)};
  std::uint64_t bytes = data.size() + request.length();
  if (request.kind() == Request::LIST) bytes = chunk_count(request.blob().size()) * sizeof(Hash);
  if (request.kind() != Request::OFFER) {
    entry.window = request.kind() == Request::WRITE ? &outbound_ : &inbound_;
    entry.flight = entry.window->start(bytes, Time::clock::now());
  }
  request.set_number(++last_number_);
  unanswered_.emplace(last_number_, std::move(entry));
  dialer_->link().send(head_of(request), data);
  if (!data.empty()) on_news_(data.size());
}

void Channel::complain(const BlobRef& blob) {
  if (open_) dialer_->link().send(head_of(request_for(Request::COMPLAIN, blob)));
}

void Channel::on_message(std::string_view message) {
  on_news_(message.size());
  Reply reply;
  const auto data = decode(message, reply);
  const auto answered = unanswered_.extract(reply.number());
  if (!data || !answered) return lose_faith();
  const Unanswered& request = answered.mapped();

  silence_ = {};
  if (request.window != nullptr && reply.status() == Reply::OK) {
    request.window->deliver(request.flight, Time::clock::now());
  } else if (request.window != nullptr) {
    request.window->drop(request.flight);
  }

  if (reply.version() == protocol_version) return request.on_reply(reply, *data);
  reply.set_status(Reply::FAILED);
  request.on_reply(reply,
                   fmt::format("the server speaks protocol {} and this program {}; update the older one",
                               reply.version(), protocol_version));
}

void Channel::on_lost(Loss loss) {
  forget_connection();
  if (loss == Loss::refused) {
    ++refusals_;
    silence_ = {};
  }
  const bool is_hopeless = !can_redial_ || (loss == Loss::unreachable && silence_ >= holder_unreachable);
  if (role_ == Role::holder && is_hopeless && !dialer_->is_meeting()) give_up();
  on_news_(0);
}

void Channel::tick(bool wanted) {
  if (given_up()) return;
  const bool waiting = awaits_replies() || ((wanted || is_untried()) && !open_);
  silence_ = waiting ? silence_ + tick_time : Duration{};
  if (silence_ >= (role_ == Role::holder ? holder_silence : origin_silence)) lose_faith();
}

void Channel::lose_faith() {
  if (role_ == Role::holder) return give_up();
  dialer_->link().redial();
  forget_connection();
  silence_ = {};
}

void Channel::give_up() {
  forget_connection();
  dialer_.reset();
}

void Channel::forget_connection() {
  if (!open_) return;
  open_ = false;
  ++breaks_;
  unanswered_.clear();
  inbound_ = {};
  outbound_ = {};
}

}  // namespace warmgrid::transfer
