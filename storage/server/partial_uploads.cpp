#include "storage/server/partial_uploads.hpp"

#include <vector>

#include "protocol/messages/chunk_hashes.hpp"
#include "protocol/transfer/frame.hpp"

namespace warmgrid::storage {
namespace {

using namespace std::chrono_literals;

constexpr int shares = 4;
constexpr Duration abandoned_time = 10s;  // with no write; it then gives way to others
constexpr Duration keeping_time = 10min;  // with no write; it then goes anyway

// Counting a small blob as a whole chunk also bounds the number of uploads.
std::uint64_t cost_of(const BlobRef& blob) { return std::max<std::uint64_t>(blob.size, limits::chunk_bytes); }

}  // namespace

bool PartialUploads::Upload::write(std::uint64_t offset, std::string_view piece) {
  const std::size_t index = offset / limits::chunk_bytes;
  if (wanted[index] == 0) return true;
  transfer::place_piece(*blob, offset, piece);
  if (offset + piece.size() < transfer::chunk_end(blob->ref, index)) return true;
  wanted[index] = 0;
  unchecked.push_back(index);
  if (unchecked.size() < chunks_hashed_together && !whole()) return true;
  const std::vector<std::size_t> wrong =
      wrong_chunks(blob->chunk_list, std::exchange(unchecked, {}), blob->bytes);
  for (const std::size_t each : wrong) wanted[each] = 1;
  return wrong.empty();
}

PartialUploads::Upload* PartialUploads::find(const LinkKey& key, const BlobRef& blob) {
  const auto found = uploads_.find({key, blob});
  return found == uploads_.end() ? nullptr : &found->second;
}

PartialUploads::Upload* PartialUploads::begin(const LinkKey& key, const BlobRef& blob,
                                              std::string_view chunk_list, Time now) {
  const std::uint64_t cost = cost_of(blob);
  if (!make_room(&key, most_bytes_ / shares, cost, now) || !make_room(nullptr, most_bytes_, cost, now))
    return nullptr;
  try {
    Upload upload{.blob = buffers_.make(blob),
                  .ticket = ++last_ticket_,
                  .wanted = std::string(chunk_count(blob.size), '\1'),
                  .last_write = now};
    upload.blob->chunk_list = chunk_list;
    return &uploads_.emplace(std::pair(key, blob), std::move(upload)).first->second;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

bool PartialUploads::make_room(const LinkKey* key, std::uint64_t most, std::uint64_t bytes, Time now) {
  std::uint64_t held = 0;
  std::uint64_t in_use = 0;
  std::vector<decltype(uploads_)::iterator> abandoned;
  for (auto at = uploads_.begin(); at != uploads_.end(); ++at) {
    const auto& [name, upload] = *at;
    if (key != nullptr && name.first != *key) continue;
    held += cost_of(name.second);
    if (upload.stores == 0 && (raw(upload.sender) == 0 || now - upload.last_write >= abandoned_time)) {
      abandoned.push_back(at);
    } else {
      in_use += cost_of(name.second);
    }
  }
  if (in_use > 0 && in_use + bytes > most) return false;

  std::ranges::sort(abandoned, {}, [](const auto& at) { return at->second.last_write; });
  for (const auto& at : abandoned) {
    if (held + bytes <= most) break;
    held -= cost_of(at->first.second);
    uploads_.erase(at);
  }
  return true;
}

void PartialUploads::on_closed(ConnectionId sender) {
  for (auto& [name, upload] : uploads_) {
    if (upload.sender == sender) upload.sender = {};
  }
}

void PartialUploads::expire(Time now) {
  std::erase_if(uploads_, [&](const auto& entry) {
    return entry.second.stores == 0 && now - entry.second.last_write >= keeping_time;
  });
}

}  // namespace warmgrid::storage
