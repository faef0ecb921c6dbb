// The values of rounds that other peers may fetch from this one. Any thread may use it.
#pragma once

#include <map>
#include <mutex>

#include "protocol/messages/blob.hpp"

namespace warmgrid::peer {

class ServedValues {
 public:
  void add(const SharedBlob& value) {
    const std::scoped_lock lock(mutex_);
    values_.emplace(value->ref.hash, value);
  }

  // Returns whether that was the last.
  bool remove_one(const Hash& name) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = values_.find(name); found != values_.end()) values_.erase(found);
    return !values_.contains(name);
  }

  [[nodiscard]] SharedBlob find(const BlobRef& value) const {
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(value.hash);
    return found != values_.end() && found->second->ref == value ? found->second : nullptr;
  }

 private:
  mutable std::mutex mutex_;
  std::multimap<Hash, SharedBlob> values_;
};

}  // namespace warmgrid::peer
