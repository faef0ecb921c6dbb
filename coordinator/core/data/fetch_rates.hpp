// How fast peers fetch shards, and which have lines far slower than the pool's.
#pragma once

#include <algorithm>
#include <map>

#include "coordinator/core/data/replicas.hpp"

namespace warmgrid::coordinator {

class FetchRates {
 public:
  FetchRates(Membership& members, Replicas& replicas) : members_(members), replicas_(replicas) {}

  void on_started(const Peer& peer, Time now) {
    spells_.try_emplace(peer.id, Spell{now, peer.vitals.bytes_fetched()});
  }
  void on_finished(Peer& peer, Time now) {
    const auto spell = spells_.extract(peer.id);
    if (spell && bytes_in(spell.mapped(), peer) >= telling_bytes)
      peer.fetch_rate = rate_of(spell.mapped(), peer, now);
    if (spell && peer.fetch_rate > 0) judge(peer, peer.fetch_rate);
  }

  void every_second(Time now) {
    std::vector<double> rates;
    std::erase_if(spells_, [&](const auto& entry) { return replicas_.load(entry.first).fetching == 0; });
    for (const auto& [id, spell] : spells_) {
      if (now >= spell.since + telling_time) members_[id].fetch_rate = rate_of(spell, members_[id], now);
    }
    for (const Peer& peer : members_.peers()) {
      if (peer.connected() && peer.fetch_rate > 0) rates.push_back(peer.fetch_rate);
    }
    if (rates.empty()) return;
    std::ranges::nth_element(rates, rates.begin() + std::ssize(rates) / 2);
    usual_rate_ = rates[rates.size() / 2];
    for (Peer& peer : members_.peers()) {
      if (peer.connected() && peer.fetch_rate > 0) judge(peer, peer.fetch_rate);
    }
  }

 private:
  static constexpr std::uint64_t telling_bytes = 512 * KiB;
  static constexpr Duration telling_time = 900ms;
  static constexpr double slowness = 4;
  static constexpr double ample_rate = 2e6;  // above it, a lower rate is more likely the source's doing

  // A time in which it has had something to fetch.
  struct Spell {
    Time since;
    std::uint64_t fetched_before;
  };

  static std::uint64_t bytes_in(const Spell& spell, const Peer& peer) {
    return peer.vitals.bytes_fetched() - std::min(peer.vitals.bytes_fetched(), spell.fetched_before);
  }
  // With the chunk that may be nearly there.
  static double rate_of(const Spell& spell, const Peer& peer, Time now) {
    return static_cast<double>(bytes_in(spell, peer) + limits::chunk_bytes) /
           std::chrono::duration<double>(now - spell.since + 1ms).count();
  }
  void judge(Peer& peer, double rate) {
    if (Membership::set_slow_line(peer, rate < std::min(usual_rate_ / slowness, ample_rate)))
      replicas_.touch_all_on(peer.id);
  }

  Membership& members_;
  Replicas& replicas_;
  std::map<PeerId, Spell> spells_;
  double usual_rate_ = 0;  // the median
};

}  // namespace warmgrid::coordinator
