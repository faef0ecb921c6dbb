// What this coordinator has on its disk, whichever role it has.
#pragma once

#include <charconv>

#include "coordinator/failover/core/interface.hpp"

namespace warmgrid::failover {

// Names the disk's content. A coordinator that has lost data gets a new name, and so is not up to date.
inline constexpr const char* store_key = "store";
// Names the latest write. Catalogs that agree in it agree in all but the store's name.
inline constexpr const char* position_key = "position";

// The term and the number of a write.
inline std::pair<std::uint64_t, std::uint64_t> read_position(const std::string& text) {
  std::pair<std::uint64_t, std::uint64_t> position;
  const char* const end = text.data() + text.size();
  const char* const space = std::from_chars(text.data(), end, position.first).ptr;
  if (space != end) std::from_chars(space + 1, end, position.second);
  return position;
}

// Of a catalog's latest write.
inline std::pair<std::uint64_t, std::uint64_t> position_of(const Records& catalog) {
  return read_position(catalog.contains(position_key) ? catalog.at(position_key) : "");
}

class Store {
 public:
  Store(Records records, const std::vector<BlobRef>& blobs, Output& out)
      : records_(std::move(records)), out_(out) {
    for (const BlobRef& blob : blobs) {
      if (blob.size != 0) blobs_[blob.hash] = blob;
    }
  }

  [[nodiscard]] const Records& records() const { return records_; }
  [[nodiscard]] const std::map<Hash, BlobRef>& blobs() const { return blobs_; }
  [[nodiscard]] std::string name() const { return value_of(store_key).value_or(""); }
  [[nodiscard]] std::string position() const { return value_of(position_key).value_or(""); }
  [[nodiscard]] std::optional<std::string> value_of(const std::string& key) const {
    const auto found = records_.find(key);
    return found == records_.end() ? std::nullopt : std::optional(found->second);
  }

  [[nodiscard]] bool is_writing() const { return writing_.has_value(); }
  void write(coordinator::action::Persist persist) {
    writing_ = persist.changes;
    out_.add(action::Write{std::move(persist)});
  }
  // Returns the changes, if they have failed.
  RecordChanges on_written(const std::string& error) {
    RecordChanges changes = std::move(*std::exchange(writing_, std::nullopt));
    if (!error.empty()) return changes;
    for (auto& [key, value] : changes)
      value ? void(records_[key] = std::move(*value)) : void(records_.erase(key));
    return {};
  }

  [[nodiscard]] bool is_removing() const { return !removing_.empty(); }
  void remove(const Hash& blob) {
    blobs_.erase(blob);
    ++removing_[blob];
    out_.add(action::RemoveBlob{blob});
  }
  void on_removed(const Hash& blob) {
    if (const auto found = removing_.find(blob); found != removing_.end() && --found->second == 0)
      removing_.erase(found);
  }
  // False if the news is from before a removal.
  bool on_stored(const BlobRef& blob) {
    if (removing_.contains(blob.hash)) return false;
    blobs_[blob.hash] = blob;
    return true;
  }
  std::optional<BlobRef> on_damaged(const Hash& blob) {
    const auto entry = blobs_.extract(blob);
    return entry ? std::optional(entry.mapped()) : std::nullopt;
  }

 private:
  Records records_;
  std::map<Hash, BlobRef> blobs_;
  std::map<Hash, int> removing_;
  std::optional<RecordChanges> writing_;
  Output& out_;
};

}  // namespace warmgrid::failover
