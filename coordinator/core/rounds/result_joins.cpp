#include "coordinator/core/rounds/result_joins.hpp"

#include "coordinator/core/rounds/round.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr Duration least_join_patience = 1s;  // otherwise a join may take as long as a whole direct round

std::optional<Span> sibling_of(Span node, std::uint32_t shards) {
  for (std::uint32_t width = std::bit_ceil(node.count); width < shards; width *= 2) {
    if (node.first / width % 2 == 1) return Span{node.first - width, width};
    if (node.first + width < shards)
      return Span{node.first + width, std::min(width, shards - node.first - width)};
  }
  return std::nullopt;
}

bool can_fetch(const Peer& peer, const Peer& source) {
  return peer.id == source.id ||
         (source.listens() && (source.address->has_port || source.host == peer.host) &&
          !source.has_slow_line() && !peer.has_slow_line());
}

}  // namespace

bool ResultJoins::covers(ShardIndex shard) const {
  const auto after = nodes_.upper_bound(shard);
  return after != nodes_.begin() && std::prev(after)->second.span.holds({shard});
}

bool ResultJoins::on_held(PeerId peer, Span span, const BlobRef& blob, Time waits_until) {
  const auto next = nodes_.lower_bound(span.first);
  const bool is_joined = next != nodes_.end() && next->second.span == span && next->second.peer == peer &&
                         next->second.state == Node::State::joining;
  if (!is_joined && (covers(span.first) || (next != nodes_.end() && next->first < span.end()))) return false;
  nodes_[span.first] = {span, peer, blob, Node::State::held, waits_until};
  return true;
}

void ResultJoins::on_arrived(PeerId peer, Span span) {
  const auto node = nodes_.find(span.first);
  if (node != nodes_.end() && node->second.span == span && node->second.peer == peer &&
      node->second.state == Node::State::collected)
    nodes_.erase(node);
}

bool ResultJoins::may_come(const Round& round, Span sibling, bool is_patient) const {
  std::uint32_t covered = 0;
  for (auto node = nodes_.lower_bound(sibling.first); node != nodes_.end() && node->first < sibling.end();
       ++node) {
    if (node->second.state == Node::State::collected) return false;
    covered += node->second.span.count;
  }
  return covered == sibling.count ||
         (is_patient && std::ranges::none_of(std::span(round.tasks).subspan(sibling.first, sibling.count),
                                             &Task::finished));
}

std::optional<ResultJoins::Node> ResultJoins::join(Membership& members, RoundId round, const Node& left,
                                                   const Node& right, Time until) {
  const bool is_on_left = can_fetch(members[left.peer], members[right.peer]);
  if (!is_on_left && !can_fetch(members[right.peer], members[left.peer])) return std::nullopt;
  const Node joined{{left.span.first, left.span.count + right.span.count},
                    is_on_left ? left.peer : right.peer,
                    {},
                    Node::State::joining,
                    until};
  pb::Change::ValueOrder order;
  order.set_round(raw(round));
  pb::Change::ValueOrder::Join& terms = *order.mutable_join();
  terms.set_shard(joined.span.first);
  terms.set_count(joined.span.count);
  for (const auto& [node, fetch] :
       {std::pair(&left, terms.mutable_left()), std::pair(&right, terms.mutable_right())}) {
    node->blob.write_to(*fetch->mutable_blob());
    if (node->peer != joined.peer) members.offer_source(members[node->peer], members[joined.peer], *fetch);
  }
  *members.change_for(joined.peer).mutable_value() = std::move(order);
  return joined;
}

bool ResultJoins::advance(Membership& members, Round& round, Time now) {
  const Duration patience = std::max(least_join_patience, round.operation->trees.direct_time());
  // Collecting a node ends the wait of those that lack it, on either side.
  for (auto entry = nodes_.begin(); entry != nodes_.end();) {
    Node& node = entry++->second;
    if (node.state == Node::State::joining && now >= node.until) return false;
    if (node.state != Node::State::held) continue;
    const std::optional<Span> sibling = sibling_of(node.span, static_cast<std::uint32_t>(round.tasks.size()));
    if (entry != nodes_.end() && entry->second.span == sibling && entry->second.state == Node::State::held) {
      if (const auto joined = join(members, round.id, node, entry->second, now + patience)) {
        node = *joined;
        round.trees->joined.emplace(node.peer, node.span.first, node.span.count);
        entry = nodes_.erase(entry);
        continue;
      }
    } else if (sibling && may_come(round, *sibling, now < node.until)) {
      continue;
    }
    node.state = Node::State::collected;
    pb::Change::ValueOrder& order = *members.change_for(node.peer).mutable_value();
    order.set_round(raw(round.id));
    order.set_collect(node.blob.hash.str());
    entry = nodes_.begin();
  }
  return true;
}

}  // namespace warmgrid::coordinator
