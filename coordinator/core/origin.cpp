#include "coordinator/core/origin.hpp"

namespace warmgrid::coordinator {
namespace {

// A peer uploads a large result before it reports it.
constexpr Duration claim_period = 2min;

}  // namespace

Origin::Origin(const std::vector<BlobRef>& found, Outbox& out, Time now) : out_(out) {
  for (const BlobRef& blob : found) {
    keep(blob.hash, blobs_[blob.hash] = {.size = blob.size, .present = true}, now + resume_period);
  }
}

void Origin::keep(const Hash& hash, Entry& entry, Time until) {
  unheld_.erase({entry.keep_until, hash});
  entry.keep_until = std::max(entry.keep_until, until);
  if (entry.holds == 0 && !entry.removing) unheld_.emplace(entry.keep_until, hash);
}

void Origin::on_stored(const BlobRef& blob, Time now) {
  Entry& entry = blobs_[blob.hash];
  if (entry.removing) return;
  // Sent again, by one who is about to claim it: those who hold it now may let go first.
  if (entry.present && entry.holds > 0) entry.keep_until = now + claim_period;
  entry.size = blob.size;
  entry.present = true;
  missing_.erase(blob.hash);
  if (entry.holds == 0) keep(blob.hash, entry, abandoned_.erase(blob.hash) > 0 ? now : now + claim_period);
}

void Origin::on_damaged(const Hash& hash) {
  const auto entry = blobs_.find(hash);
  if (entry == blobs_.end()) return;
  entry->second.present = false;
  if (entry->second.holds > 0) missing_.insert(hash);
}

void Origin::on_removed(const Hash& hash) {
  const auto entry = blobs_.find(hash);
  if (entry == blobs_.end() || !std::exchange(entry->second.removing, false)) return;
  if (entry->second.holds == 0) blobs_.erase(entry);
}

bool Origin::has(const Hash& hash) const {
  const auto entry = blobs_.find(hash);
  return entry != blobs_.end() && entry->second.present;
}

bool Origin::has(const BlobRef& blob) const {
  return has(blob.hash) && blobs_.at(blob.hash).size == blob.size;
}

void Origin::hold(const Hash& hash) {
  Entry& entry = blobs_[hash];
  if (entry.holds++ > 0) return;
  abandoned_.erase(hash);
  unheld_.erase({std::exchange(entry.keep_until, {}), hash});
  if (!entry.present) missing_.insert(hash);
}

void Origin::release(const Hash& hash, Time keep_until) {
  Entry& entry = blobs_.at(hash);
  if (--entry.holds == 0 && missing_.erase(hash) > 0 && keep_until == Time{}) abandoned_.insert(hash);
  keep(hash, entry, keep_until);
}

void Origin::flush(Time now) {
  if (now >= forget_abandoned_at_) abandoned_.clear();
  forget_abandoned_at_ = abandoned_.empty() ? never : std::min(forget_abandoned_at_, now + claim_period);
  while (!unheld_.empty() && unheld_.begin()->first <= now) {
    const Hash hash = unheld_.extract(unheld_.begin()).value().second;
    Entry& entry = blobs_.at(hash);
    entry.present = false;
    entry.removing = true;
    out_.add(action::RemoveBlob{hash});
  }
  if (!unheld_.empty()) out_.wake_at(unheld_.begin()->first);
}

}  // namespace warmgrid::coordinator
