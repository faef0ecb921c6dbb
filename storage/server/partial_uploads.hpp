// The blobs that a server is receiving, held in memory so that an upload can go on after a break.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "protocol/transfer/buffers.hpp"

namespace warmgrid::storage {

// Each key has uploads of its own, so no key can spoil another's.
class PartialUploads {
 public:
  struct Upload {
    std::shared_ptr<Blob> blob;
    std::uint64_t ticket = 0;                 // tells this upload from an earlier one of the same blob
    std::string wanted;                       // a byte for each chunk: 1 until it has come
    std::vector<std::size_t> unchecked = {};  // chunks; none once it is whole
    ConnectionId sender{};                    // the latest, or 0 once that has closed
    Time last_write;
    int stores = 0;  // under way; they keep it from eviction

    [[nodiscard]] bool whole() const { return wanted.find('\1') == std::string::npos; }
    // The piece lies within one chunk. False if it leads to a check that some chunk fails.
    bool write(std::uint64_t offset, std::string_view piece);
  };

  // One key gets a quarter of `most_bytes`. A blob too large for a bound is let in alone.
  explicit PartialUploads(std::uint64_t most_bytes) : most_bytes_(most_bytes) {}

  Upload* find(const LinkKey& key, const BlobRef& blob);
  // Evicts abandoned uploads if it must. Null if there is no room for now.
  Upload* begin(const LinkKey& key, const BlobRef& blob, std::string_view chunk_list, Time now);
  void erase(const LinkKey& key, const BlobRef& blob) { uploads_.erase({key, blob}); }

  void on_closed(ConnectionId sender);
  void expire(Time now);
  [[nodiscard]] bool empty() const { return uploads_.empty(); }

 private:
  // Among the uploads of `key`, or among all if it is null.
  bool make_room(const LinkKey* key, std::uint64_t most, std::uint64_t bytes, Time now);

  std::uint64_t most_bytes_;
  transfer::Buffers buffers_;
  std::uint64_t last_ticket_ = 0;
  std::map<std::pair<LinkKey, BlobRef>, Upload> uploads_;
};

}  // namespace warmgrid::storage
