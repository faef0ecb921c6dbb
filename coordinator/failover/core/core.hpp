// Decides which coordinator leads, and keeps the others' copies whole. It does no I/O.
#pragma once

#include "coordinator/failover/core/follower.hpp"
#include "coordinator/failover/core/replicator.hpp"

namespace warmgrid::failover {

struct Startup {
  pb::Coordinator self;
  std::uint32_t pid = 0;
  Records catalog;
  std::vector<BlobRef> blobs;
  std::string new_store;         // random, for a catalog that has no name
  std::uint64_t first_term = 0;  // set if this one is to make the roster
  // Whether the grid's core has a use for a blob that it lacks.
  std::function<bool(const Hash&)> needs;
};

class Core {
 public:
  Core(Startup startup, Time now);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;

  void handle(const Event& event, Time now);
  Output flush(Time now);

  // The grid's core may acknowledge and order things only while this holds.
  [[nodiscard]] bool has_lease(Time now) const { return is_serving_ && now < lease_until_; }
  [[nodiscard]] const pb::Roster& roster() const { return stored_.roster; }
  [[nodiscard]] bool has(const Hash& blob) const { return store_.blobs().contains(blob); }
  [[nodiscard]] bool is_removed() const { return stored_.revision != 0 && find(self_.id()) == nullptr; }
  // After a HandOver with no name.
  [[nodiscard]] bool may_stop() const { return !successor_ && !asked_; }
  // Why there is no leader, if this one can tell.
  [[nodiscard]] std::string problem(Time now) const;
  // For this one's own PC: "the leader", "a standby that is up to date" and so on.
  [[nodiscard]] std::string_view role() const;
  // Of all, as the leader sees them.
  [[nodiscard]] std::vector<pb::CoordinatorStatus> status() const;

 private:
  struct Question {
    Time at;
    std::optional<StoredRoster> proposal;
    bool takes_vacancy = false;
  };

  void on(const event::RosterAnswer& answer, Time now);
  void on(const event::Opened& opened, Time now);
  void on(const event::Received& received, Time now);
  void on(const event::Closed& closed, Time now);
  void on(const event::Written& written, Time now);
  void on(const event::BlobStored& stored, Time now);
  void on(const event::BlobDamaged& damaged, Time now);
  void on(const event::BlobRemoved& removed, Time now);
  void on(const event::FetchProgress& progress, Time now);
  void on(const event::FetchFailed& failed, Time now);
  void on(const event::Persist& persist, Time now);
  void on(const event::RemoveBlob& removal, Time now);
  void on(const event::HandOver& hand_over, Time now);
  void on(const event::Add& add, Time now);
  void on(const event::Remove& remove, Time now);

  [[nodiscard]] const pb::Coordinator* find(const std::string& id) const;
  [[nodiscard]] Stores listed() const;
  [[nodiscard]] bool is_older_copy() const;
  [[nodiscard]] bool needs_store_name() const;
  [[nodiscard]] bool is_up_to_date() const;
  [[nodiscard]] std::size_t fewest_copies() const;
  void notice_stall(Time now);
  void name_store(Time now);
  void step_down(std::string_view why);
  void lead(Time now);
  void follow();
  void dial(const std::string& address);
  Stores stores_to_list(Time now);
  std::optional<pb::Roster> leaders_proposal(Time now);
  std::optional<pb::Roster> followers_proposal(Time now);
  void ask(Time now);

  pb::Coordinator self_;
  std::uint32_t pid_;
  std::string new_store_;
  std::uint64_t first_term_;
  std::function<bool(const Hash&)> needs_;
  Output out_;
  Store store_;
  Time expected_by_;
  Time name_store_at_;

  StoredRoster stored_;
  std::optional<Question> asked_;
  Time ask_at_;
  Time answered_at_;
  bool is_answered_ = false;  // the latest question was
  // Those in proposals that were not answered, which may take effect for as long as the revision stays.
  Stores in_doubt_;

  std::optional<Replicator> replicator_;
  bool is_serving_ = false;
  Time elected_at_;
  Time serve_at_;
  Time lease_until_;
  std::optional<event::Add> addition_;
  std::string removal_;
  std::optional<std::string> successor_;  // once this one has stepped down for it
  std::uint64_t served_term_ = 0;
  bool is_stopping_ = false;

  std::string dialled_;
  bool is_connected_ = false;
  std::optional<Follower> follower_;
  Time heard_;  // of the leader, or of a new term
};

}  // namespace warmgrid::failover
