// The durable part of one state: its snapshots, and the updates since.
#pragma once

#include <deque>
#include <memory>

#include "coordinator/core/data/datasets.hpp"
#include "protocol/messages/state.pb.h"

namespace warmgrid::coordinator {

// Memory changes only after the catalog has, with one write under way at a time. A failed one can be tried
// again.
class StateLog : public std::enable_shared_from_this<StateLog> {
 public:
  StateLog(StateId id, pb::StateRecord record, const SigningKey& user, std::size_t shards, Journal& journal,
           OriginBlobs& origin)
      : id_(id),
        record_(std::move(record)),
        user_(user),
        shards_(shards),
        journal_(journal),
        origin_(origin) {}
  void load(const Records& catalog);

  [[nodiscard]] const pb::StateRecord& record() const { return record_; }
  [[nodiscard]] std::uint64_t base() const { return record_.base(); }
  [[nodiscard]] std::uint64_t head() const { return base() + updates_.size(); }
  // With those that are not durable yet.
  [[nodiscard]] std::uint64_t accepted() const { return head() + waiting_.size(); }
  // From above the base to `accepted`.
  [[nodiscard]] const pb::Update& at(std::uint64_t version) const;
  [[nodiscard]] const pb::GrantProof& proof(const std::string& hash) const { return proofs_.at(hash); }
  [[nodiscard]] const std::map<std::uint64_t, pb::Skip>& skips() const { return skips_; }
  [[nodiscard]] const pb::Payload& snapshot(ShardIndex shard) const { return snapshots_.at(shard); }
  // Those of the snapshots that are not in the catalog itself.
  [[nodiscard]] std::vector<BlobRef> snapshot_blobs() const;
  // Whether the origin has every blob of the snapshots and of the updates since.
  [[nodiscard]] bool is_whole() const;
  // Rises whenever the snapshots are replaced.
  [[nodiscard]] std::uint64_t trims() const { return trims_; }
  // About the memory that the updates take on a peer, with a share of their large parameters.
  [[nodiscard]] std::uint64_t weight() const { return weight_; }
  // As write_waiting() was last told before the start.
  [[nodiscard]] std::uint64_t reached() const { return reached_; }
  [[nodiscard]] bool is_writing() const { return writing_; }
  [[nodiscard]] bool has_skips_to_write() const { return !new_skips_.empty(); }
  // Whether one of those is of that shard, up to that version.
  [[nodiscard]] bool will_skip(std::uint64_t version, ShardIndex shard) const;
  // Rises with each skip that becomes durable.
  [[nodiscard]] std::uint64_t skip_writes() const { return skip_writes_; }

  void accept(pb::Update update, const pb::GrantProof& proof);
  // Returns whether it is the first shard to skip that update.
  bool skip(std::uint64_t version, ShardIndex shard, const std::string& message);

  // The shards that an append has added have no snapshot until the next trim.
  void set_shards(std::size_t shards) {
    shards_ = shards;
    if (base() > 0) snapshots_.resize(std::max(snapshots_.size(), shards));
  }

  // Call these only while it is not writing.
  void write_waiting(bool with_updates, std::uint64_t reached, Journal::Then then);
  void write_record(pb::StateRecord record, Journal::Then then);
  void trim(std::uint64_t base, std::vector<pb::Payload> snapshots, Journal::Then then);

  // Nothing may be called afterwards.
  void erase(Journal::Then then);

 private:
  [[nodiscard]] std::string key(std::string_view kind, std::uint64_t number) const;
  [[nodiscard]] std::string proof_key(const std::string& hash) const;
  void write(RecordChanges changes, std::function<void()> apply, Journal::Then then);
  void hold(const pb::Payload& payload);
  void release(const pb::Payload& payload);
  void weigh();

  StateId id_;
  pb::StateRecord record_;
  SigningKey user_;
  std::size_t shards_;
  std::uint64_t reached_ = 0;
  Journal& journal_;
  OriginBlobs& origin_;
  std::deque<pb::Update> updates_;
  std::deque<pb::Update> waiting_;
  std::map<std::string, pb::GrantProof> proofs_;
  std::set<std::string> saved_proofs_;
  std::map<std::uint64_t, pb::Skip> skips_;
  std::map<std::uint64_t, pb::Skip> new_skips_;
  std::vector<pb::Payload> snapshots_;
  std::uint64_t weight_ = 0;
  std::uint64_t skip_writes_ = 0;
  std::uint64_t trims_ = 0;
  bool writing_ = false;
  bool erased_ = false;
};

}  // namespace warmgrid::coordinator
