// Memory for blobs on the move, used again while they follow one another. The kernel takes about as long to
// hand out fresh pages as it takes to hash them.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "protocol/messages/blob.hpp"
#include "protocol/messages/limits.hpp"
#include "warmgrid/huge_pages.hpp"

namespace warmgrid::transfer {

// For a blob from Buffers. Pieces mostly come in order, and then no byte is written twice.
inline void place_piece(Blob& blob, std::uint64_t offset, std::string_view piece) {
  if (blob.bytes.size() < offset) blob.bytes.resize(offset);
  blob.bytes.replace(offset, piece.size(), piece);
}

// The spare memory goes with the last blob, so an idle program keeps none. One thread makes blobs, and any
// may destroy them.
class Buffers {
 public:
  // It has no bytes yet, but room for all.
  std::shared_ptr<Blob> make(const BlobRef& ref) {
    std::shared_ptr<Spares> spares = spares_.lock();
    if (!spares) spares_ = spares = std::make_shared<Spares>();
    auto blob = std::make_unique<Blob>(Blob{.ref = ref, .bytes = spares->take(ref.size)});
    blob->bytes.clear();
    detail::reserve_large(blob->bytes, ref.size);
    return {blob.release(), [spares](Blob* used) {
              spares->keep(std::move(used->bytes));
              delete used;
            }};
  }

 private:
  class Spares {
   public:
    std::string take(std::size_t size) {
      const std::scoped_lock lock(mutex_);
      const auto fits = std::ranges::find_if(kept_, [&](const std::string& bytes) {
        return bytes.capacity() >= size && bytes.capacity() / 2 <= size;
      });
      if (fits == kept_.end()) return {};
      std::string bytes = std::move(*fits);
      kept_.erase(fits);
      return bytes;
    }

    void keep(std::string bytes) {
      if (bytes.capacity() < MiB || bytes.capacity() > 32 * MiB) return;
      const std::scoped_lock lock(mutex_);
      if (kept_.size() == most_kept) kept_.erase(kept_.begin());
      kept_.push_back(std::move(bytes));
    }

   private:
    static constexpr std::size_t most_kept = 3;

    std::mutex mutex_;
    std::vector<std::string> kept_;
  };

  std::weak_ptr<Spares> spares_;
};

}  // namespace warmgrid::transfer
