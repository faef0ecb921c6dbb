#include "coordinator/core/rounds/value_spread.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr int most_first_copies = 2;

}  // namespace

std::optional<std::string> ValueSpread::group_of(const Peer& source) const {
  if (!source.listens() || source.has_slow_line() || (is_unhashed(blob_.hash) && !source.trusted()))
    return std::nullopt;
  return source.address->has_port ? "" : source.host;
}

void ValueSpread::on_wanted(PeerId peer) {
  if (std::ranges::count(waiting_, peer) == 0) waiting_.push_back(peer);
}

void ValueSpread::on_fetched(const Membership& members, PeerId peer) {
  const auto ended = transfers_.extract(peer);
  if (!ended) return;
  const auto& [source, group] = ended.mapped();
  if (group) groups_[*group].idle.push_back(peer);
  if (source != no_peer) groups_[group_of(members[source]).value_or("")].idle.push_back(source);
  if (origin_serves_ == peer) origin_serves_ = no_peer;
}

// Nothing if it is to wait.
std::optional<PeerId> ValueSpread::take_source(const Peer& peer) {
  if (peer.has_slow_line()) return no_peer;
  const auto own = groups_.find(peer.host);
  Group& group = own != groups_.end() ? own->second : groups_[""];
  if (!group.idle.empty()) {
    const PeerId source = group.idle.front();
    group.idle.pop_front();
    return source;
  }
  if (group.has_source && (origin_serves_ != no_peer || first_copies_ >= most_first_copies))
    return std::nullopt;
  if (group_of(peer)) {
    ++first_copies_;
    origin_serves_ = peer.id;
  }
  return no_peer;
}

// Those that can pass it on get it first, and of them the nearest.
void ValueSpread::advance(Membership& members, RoundId round) {
  std::ranges::stable_sort(waiting_, {}, [&](PeerId id) {
    return std::pair(!members[id].listens() || !members[id].address->has_port,
                     members[id].round_trip() / 3ms);
  });
  std::erase_if(waiting_, [&](PeerId id) {
    Peer& peer = members[id];
    const std::optional<PeerId> source = take_source(peer);
    if (!source) return false;
    const Transfer& transfer = transfers_[id] = {*source, group_of(peer)};
    if (transfer.group) groups_[*transfer.group].has_source = true;
    pb::Change::ValueOrder order;
    order.set_round(raw(round));
    blob_.write_to(*order.mutable_fetch()->mutable_blob());
    if (*source != no_peer) members.offer_source(members[*source], peer, *order.mutable_fetch());
    *members.change_for(id).mutable_value() = std::move(order);
    return true;
  });
}

}  // namespace warmgrid::coordinator
