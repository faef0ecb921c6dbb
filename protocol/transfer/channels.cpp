#include "protocol/transfer/channels.hpp"

namespace warmgrid::transfer {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t holder_channels = 64;
constexpr Duration idle_time = 30s;
constexpr Duration exclude_time = 60s;
constexpr std::size_t excluded_holders = 4096;

}  // namespace

Channels::Channels(link::Loop& loop, const LinkKeyPair& keys, Channel::OnNews on_news)
    : loop_(loop), keys_(keys), on_news_(std::move(on_news)) {}

void Channels::set_origin(const link::Endpoint& origin) {
  if (origin_endpoint_ == origin) return;
  origin_endpoint_ = origin;
  if (origin_.channel) origin_.channel->give_up();
  origin_.channel.reset();
}

std::shared_ptr<Channel> Channels::origin() {
  if (origin_endpoint_ && !origin_.channel) {
    origin_.channel =
        std::make_shared<Channel>(loop_, keys_, *origin_endpoint_, Channel::Role::origin, on_news_);
  }
  return origin_.channel;
}

std::shared_ptr<Channel> Channels::holder(const link::Endpoint& holder) {
  if (const auto found = holders_.find(holder); found != holders_.end()) return found->second.channel;
  if (!make_room()) return nullptr;
  return holders_[holder].channel = std::make_shared<Channel>(loop_, keys_, holder, Channel::Role::holder,
                                                              on_news_, origin_endpoint_);
}

bool Channels::make_room() {
  if (holders_.size() < holder_channels) return true;
  const auto stalest = std::ranges::min_element(holders_, {}, [](const auto& entry) {
    return entry.second.wanted() ? never : entry.second.last_wanted;
  });
  if (stalest->second.wanted()) return false;
  holders_.erase(stalest);
  return true;
}

bool Channels::failed_lately(const link::Endpoint& holder, Time now) const {
  const auto found = excluded_until_.find(holder);
  return found != excluded_until_.end() && now < found->second;
}

void Channels::remember_failure(const link::Endpoint& holder, Time now) {
  std::erase_if(excluded_until_, [&](const auto& entry) { return entry.second <= now; });
  if (excluded_until_.size() < excluded_holders) excluded_until_[holder] = now + exclude_time;
}

void Channels::tick() {
  if (origin_.channel) origin_.channel->tick(origin_.wanted());
  for (auto& [endpoint, entry] : holders_) entry.channel->tick(entry.wanted());
}

// Nobody keeps dialling for a channel that is not wanted, but a first try is seen through for later
// transfers.
Time Channels::Entry::expiry(Time now) {
  if (wanted()) last_wanted = now;
  return wanted() || channel->is_open() || channel->is_untried() ? last_wanted + idle_time : now;
}

Time Channels::sweep(Time now) {
  Time next = never;
  const auto keeps = [&](Entry& entry) {
    const Time expiry = entry.expiry(now);
    if (expiry <= now) return false;
    next = std::min(next, expiry);
    return true;
  };
  if (origin_.channel && !keeps(origin_)) origin_.channel.reset();
  for (auto at = holders_.begin(); at != holders_.end();) {
    const bool failed = at->second.channel->given_up();
    if (failed) remember_failure(at->first, now);
    at = !failed && keeps(at->second) ? std::next(at) : holders_.erase(at);
  }
  return next;
}

bool Channels::await_replies() const {
  return (origin_.channel && origin_.channel->awaits_replies()) ||
         std::ranges::any_of(holders_, [](const auto& entry) {
           return entry.second.channel->awaits_replies() || entry.second.channel->is_untried();
         });
}

}  // namespace warmgrid::transfer
