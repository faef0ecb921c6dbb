#include "coordinator/core/data/part_sources.hpp"

#include <algorithm>

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_part_holders = 4;
constexpr Duration fetcher_patience = 4s;

}  // namespace

bool PartSources::can_serve(PeerId id) const {
  const Peer& peer = members_[id];
  return peer.active() && !peer.standing.silent() && peer.listens() && !peer.has_slow_line();
}

// The newest holders are kept, so that serving is spread over all who fetch.
void PartSources::on_held(PeerId peer, const Hash& part) {
  if (!origin_.has(part)) return;
  Entry& entry = parts_[part];
  std::erase(entry.holders, peer);
  entry.holders.push_back(peer);
  if (entry.holders.size() > most_part_holders) entry.holders.erase(entry.holders.begin());
  if (entry.fetcher == peer) entry.fetcher = no_peer;
  answer(part, entry);
}

void PartSources::on_wanted(PeerId peer, const BlobRef& part) {
  Entry& entry = parts_[part.hash];
  entry.size = part.size;
  std::erase(entry.holders, peer);
  if (entry.fetcher == peer) entry.fetcher = no_peer;
  entry.waiting.insert(peer);
  answer(part.hash, entry);
}

void PartSources::answer(const Hash& part, Entry& entry) {
  std::vector<PeerId> sources;
  std::ranges::copy_if(entry.holders, std::back_inserter(sources),
                       [&](PeerId peer) { return can_serve(peer); });
  std::erase_if(entry.waiting, [&](PeerId target) {
    const bool is_on_its_way = entry.fetcher != no_peer && can_serve(entry.fetcher);
    if (sources.empty() && is_on_its_way && out_.now() < entry.given_up_at) return false;
    if (sources.empty() && !is_on_its_way) {
      entry.fetcher = target;
      entry.given_up_at = out_.now() + fetcher_patience;
    }
    pb::Change::Fetch fetch;
    BlobRef{part, entry.size}.write_to(*fetch.mutable_blob());
    for (const PeerId source : sources) members_.offer_source(members_[source], members_[target], fetch);
    *members_.change_for(target).mutable_fetch_part() = std::move(fetch);
    return true;
  });
}

void PartSources::on_lost(PeerId peer) {
  for (auto& [part, entry] : parts_) {
    std::erase(entry.holders, peer);
    entry.waiting.erase(peer);
    if (entry.fetcher == peer) entry.fetcher = no_peer;
  }
}

void PartSources::every_second() {
  for (auto& [part, entry] : parts_) {
    if (!entry.waiting.empty()) answer(part, entry);
  }
  std::erase_if(parts_,
                [&](const auto& known) { return known.second.waiting.empty() && !origin_.has(known.first); });
}

}  // namespace warmgrid::coordinator
