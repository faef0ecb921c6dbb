// Large values that go from peer to peer, as the coordinator orders: a round's parameters on their way down a
// tree, and its folded results on their way up another.
//
// The peer keeps its own results until the round ends, so that it can still send them the direct way.
#pragma once

#include "peer/core/effects/address_book.hpp"
#include "peer/core/effects/report_queue.hpp"

namespace warmgrid::peer {

class ValueExchange {
 public:
  ValueExchange(const LinkKey& self, const Seed& entropy, const AddressBook& addresses, ReportQueue& reports,
                Output& out)
      : self_(self), entropy_(entropy), addresses_(addresses), reports_(reports), out_(out) {}

  // Answered by ParametersLoaded.
  void load(const RoundName& round, const BlobRef& blob);
  // Null unless it has been fetched for that round.
  [[nodiscard]] SharedBlob find(RoundId round, const Hash& blob) const;
  [[nodiscard]] bool has(const Hash& blob) const {
    return std::ranges::any_of(rounds_,
                               [&](const auto& round) { return round.second.values.contains(blob); });
  }
  // Holds it, or sends it on.
  void result(const RoundName& round, Span span, ResultBytes data, std::uint32_t micros, Duration held);
  void withdraw_results();

  void on_order(const pb::Change::ValueOrder& order);
  void on_loaded(const event::ParametersLoaded& loaded);
  void on_connection_lost();

 private:
  struct Held {
    Span span;
    bool is_own;  // and not a join
    std::uint32_t micros = 0;
    Duration held{};
  };
  struct Join {
    Span span;
    std::array<Hash, 2> operands;
  };
  struct Round {
    RoundName name;
    std::set<BlobRef> wanted;  // with no order yet
    std::set<Hash> fetching;
    std::set<BlobRef> from_peers;  // the parameters among those, or among the values
    std::map<Hash, SharedBlob> values;
    std::map<Hash, Held> results;  // among those
    std::vector<Join> joins;       // that lack an operand
    ShardIndex own_shard = 0;
  };

  void report(pb::ValueReport::Kind kind, RoundId round, const BlobRef& blob = {},
              const Held* held = nullptr);
  void keep(Round& round, const SharedBlob& value);
  void drop(Round& round, const Hash& name);
  void hold(Round& round, std::string bytes, const Held& held);
  void fetch(Round& round, const pb::Change::Fetch& order);
  void start_joins(Round& round);
  void collect(Round& round, const Hash& name);
  void end(RoundId id, bool sends_results);

  LinkKey self_;
  Seed entropy_;
  const AddressBook& addresses_;
  ReportQueue& reports_;
  Output& out_;
  std::map<RoundId, Round> rounds_;
  std::uint64_t names_made_ = 0;
  std::uint64_t connection_ = 0;
};

}  // namespace warmgrid::peer
