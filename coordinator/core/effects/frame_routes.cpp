#include "coordinator/core/effects/frame_routes.hpp"

#include "protocol/messages/limits.hpp"

namespace warmgrid::coordinator {
namespace {

// With more to list, the frame goes directly to all.
constexpr std::size_t most_excepted = 64;

}  // namespace

void FrameRoutes::add_child(ConnectionId child, const LinkKey& key, ConnectionId relay) {
  children_[child] = {key.prefix(), relay, last_number_};
}

void FrameRoutes::set_attached(ConnectionId child, bool is_attached) {
  Child& entry = children_.at(child);
  entry.is_attached = is_attached;
  addressed_[child] = entry.key;
}

void FrameRoutes::remove(ConnectionId peer) {
  relays_.erase(peer);
  if (const auto child = children_.extract(peer)) addressed_[peer] = child.mapped().key;
}

void FrameRoutes::on_confirmed(ConnectionId child, std::uint64_t tree_number) {
  if (const auto found = children_.find(child); found != children_.end())
    found->second.has = std::max(found->second.has, std::min(tree_number, last_number_));
}

void FrameRoutes::on_round_ended(RoundId round) {
  const auto number = numbers_.extract(round);
  if (number && --log_.at(number.mapped()).rounds == 0) log_.erase(number.mapped());
}

ConnectionId FrameRoutes::branch_of(ConnectionId peer) const {
  const auto child = children_.find(peer);
  return child != children_.end() ? child->second.relay : peer;
}

std::vector<FrameRoutes::Bytes> FrameRoutes::catch_up(ConnectionId peer, bool has_frame) {
  std::vector<Bytes> copies;
  const auto found = children_.find(peer);
  if (found == children_.end()) return copies;
  Child& child = found->second;
  for (auto logged = log_.upper_bound(child.has); logged != log_.end(); ++logged)
    copies.push_back(logged->second.forms.of(child.relay));
  child.has = last_number_;
  if (has_frame) addressed_[peer] = child.key;
  return copies;
}

std::optional<FrameRoutes::Route> FrameRoutes::route(pb::Frame& frame, const std::vector<ConnectionId>& peers,
                                                     RoundId first_round) {
  if (children_.empty() || 2 * peers.size() < children_.size() ||
      frame.ByteSizeLong() > limits::relayed_bytes)
    return std::nullopt;
  Route route{.is_for_children = addressed_.size() <= most_excepted};
  std::size_t reached = 0;
  for (const ConnectionId peer : peers) {
    const auto child = children_.find(peer);
    if (child != children_.end() && is_reached(child->second) && route.is_for_children)
      ++reached;
    else
      route.direct.push_back(peer);
  }
  for (const auto& [relay, is_usable] : relays_) {
    if (is_usable && reached > 0) route.direct.push_back(relay);
  }
  route.is_for_children &= reached > 0;
  for (const auto& [peer, key] : addressed_) {
    if (route.is_for_children) frame.add_excepted(key);
    if (route.is_for_children && children_.contains(peer)) route.direct.push_back(peer);
  }
  // Each has to have every link of the chain.
  for (const auto& [peer, child] : children_) {
    if (route.is_for_children) break;
    route.direct.push_back(peer);
  }
  std::ranges::sort(route.direct);
  route.direct.erase(std::ranges::unique(route.direct).begin(), route.direct.end());
  frame.set_tree_number(last_number_ + 1);
  frame.set_oldest_round(
      raw(numbers_.empty() ? first_round : std::min(numbers_.begin()->first, first_round)));
  return route;
}

void FrameRoutes::log(const std::vector<RoundId>& rounds, const Route& route, Forms forms) {
  addressed_.clear();
  Logged& logged = log_[++last_number_] = {std::move(forms), 0};
  for (const RoundId round : rounds) logged.rounds += numbers_.emplace(round, last_number_).second ? 1 : 0;
  if (logged.rounds == 0) log_.erase(last_number_);
  for (const ConnectionId peer : route.direct) on_confirmed(peer, last_number_);
}

}  // namespace warmgrid::coordinator
