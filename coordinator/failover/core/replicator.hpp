// The leader's end: streams writes and blobs to the standbys, and says when they may be acknowledged.
#pragma once

#include <functional>
#include <set>

#include "coordinator/failover/core/pieces.hpp"
#include "coordinator/failover/core/store.hpp"
#include "protocol/messages/driver.pb.h"

namespace warmgrid::failover {

using Stores = std::set<std::string>;

class Replicator {
 public:
  // `needs` says whether the grid has a use for a blob that this coordinator lacks.
  Replicator(const pb::Roster& roster, Store& store, Output& out, std::function<bool(const Hash&)> needs)
      : roster_(roster), term_(roster.term()), store_(store), out_(out), needs_(std::move(needs)) {}

  [[nodiscard]] std::uint64_t term() const { return term_; }

  void on_opened(const event::Opened& opened, Time now);
  void on_message(ConnectionId connection, std::string_view piece, Time now);
  void on_closed(ConnectionId connection) { links_.erase(connection); }
  void cut_all();
  // This process has stood still, which is not the standbys' fault.
  void excuse(Duration stall);

  void persist(coordinator::action::Persist persist, Time now);
  void on_written(const RecordChanges& failed, const std::string& error, Time now);
  void on_stored(const BlobRef& blob, bool is_new, Time now);
  void on_damaged(const BlobRef& blob);
  void remove(const Hash& blob);
  void on_fetch_failed(const Hash& blob, Time now);

  // Nothing is acknowledged before the `listed` stores have it.
  void flush(const Stores& listed, bool is_serving, Time now);

  // The stores that have all that was acknowledged, and that all further writes will wait for.
  [[nodiscard]] Stores caught_up() const;
  [[nodiscard]] Stores connected() const;
  // The catalog's position after this term's latest acknowledged write, or nothing.
  [[nodiscard]] const std::string& acknowledged_position() const { return acknowledged_position_; }
  // Those that answer, and keep up.
  [[nodiscard]] Stores healthy(Time now) const;
  // The id of a listed one whose catalog has later writes than this one, if any. It is sent none.
  [[nodiscard]] std::string standby_ahead(const Stores& listed) const;
  [[nodiscard]] std::string store_of(const std::string& id) const;
  // Leaves the status alone if that coordinator is not connected.
  void describe(const std::string& id, pb::CoordinatorStatus& status) const;

 private:
  struct Link {
    bool may_hold_data = false;
    Time heard;
    Pieces pieces;
    std::optional<pb::Report::Hello> hello;
    bool is_streaming = false;
    bool is_awaited = false;
    pb::Replication draft;
    Time beat_at;
    std::uint64_t written = 0;
    std::map<Hash, std::uint64_t> lacks;  // with the serials
    std::vector<BlobRef> surplus;
    Time write_progress;
    Time blob_progress;
    std::string problem;
  };
  struct Lost {
    BlobRef blob;
    Time retry_at;
    std::size_t tries = 0;
  };

  [[nodiscard]] const Link* link_of(const std::string& id) const;
  bool greet(ConnectionId connection, Link& link, pb::Report::Hello hello);
  void start_stream(Link& link, Time now);
  void announce(Link& link, const BlobRef& blob, Time now);
  void withdraw(const Hash& blob);
  void send_write(const RecordChanges& changes, bool frees_room, Time now);
  void send_draft(ConnectionId connection, Link& link, Time now);
  [[nodiscard]] bool is_healthy(const Link& link, Time now) const;
  [[nodiscard]] bool is_caught_up(const Link& link) const;
  [[nodiscard]] bool is_ahead(const Link& link, const Stores& listed) const;
  void acknowledge(const Stores& listed);
  void mend(Time now);

  const pb::Roster& roster_;
  std::uint64_t term_;
  Store& store_;
  Output& out_;
  std::function<bool(const Hash&)> needs_;
  std::map<ConnectionId, Link> links_;

  // The first write is the catalog as this term found it.
  std::uint64_t sent_ = 1;
  std::uint64_t acknowledged_ = 1;
  std::string acknowledged_position_;
  std::string error_;  // of the write that is being undone
  std::uint64_t last_serial_ = 0;
  std::map<Hash, BlobRef> unacknowledged_blobs_;
  std::map<Hash, Lost> lost_;
};

}  // namespace warmgrid::failover
