// Which blobs the coordinator's own store holds, who needs them, and when they may go.
#pragma once

#include <set>
#include <unordered_map>

#include "coordinator/core/outbox.hpp"

namespace warmgrid::coordinator {

class Origin {
 public:
  // What an interrupted `put` sent stays this long, so that the next attempt need not send it again.
  static constexpr Duration resume_period = 1h;

  Origin(const std::vector<BlobRef>& found, Outbox& out, Time now);

  void on_stored(const BlobRef& blob, Time now);
  void on_damaged(const Hash& hash);
  void on_removed(const Hash& hash);

  [[nodiscard]] bool has(const BlobRef& blob) const;
  [[nodiscard]] bool has(const Hash& hash) const;
  // Blobs that something needs and the store lacks.
  [[nodiscard]] const std::set<Hash>& missing() const { return missing_; }

  // A blob can be held before it arrives. The last release removes it, though not before `keep_until`.
  void hold(const Hash& hash);
  void release(const Hash& hash, Time keep_until = {});
  void release_after(const Hash& hash, Duration delay) { release(hash, out_.now() + delay); }
  // For one that is here and has no holder yet.
  void keep_until(const Hash& hash, Time until) {
    if (has(hash)) keep(hash, blobs_.at(hash), until);
  }

  void flush(Time now);

 private:
  struct Entry {
    std::uint64_t size = 0;  // 0 if unknown
    std::uint64_t holds = 0;
    bool present = false;
    bool removing = false;  // until the store confirms, news of the blob is from before the removal
    Time keep_until;
  };

  void keep(const Hash& hash, Entry& entry, Time until);

  Outbox& out_;
  std::unordered_map<Hash, Entry> blobs_;
  std::set<std::pair<Time, Hash>> unheld_;  // exactly the entries with no hold that are not being removed
  std::set<Hash> missing_;
  // Released before they arrived, as by a failed put. An upload that was under way may still land.
  std::set<Hash> abandoned_;
  Time forget_abandoned_at_ = never;
};

}  // namespace warmgrid::coordinator
