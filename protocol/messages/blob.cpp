#include "protocol/messages/blob.hpp"

#include <sodium.h>

#include "base/errors.hpp"
#include "protocol/messages/chunk_hashes.hpp"
#include "protocol/messages/data.pb.h"
#include "protocol/messages/limits.hpp"

namespace warmgrid {
namespace {

Hash name_of(std::uint64_t size, std::string_view chunk_list) {
  return hash_of("warmgrid blob " + std::to_string(size) + '\n' + std::string(chunk_list));
}

constexpr std::string_view hashed_mark = "\xffvalue#\x01";
constexpr std::string_view unhashed_mark = "\xffvalue?\x01";
constexpr std::size_t sender_bytes = 8;

Hash marked(Hash name, std::string_view mark) {
  std::ranges::copy(mark, name.bytes.end() - mark.size());
  return name;
}

}  // namespace

bool is_unhashed(const Hash& name) { return name.view().ends_with(unhashed_mark); }
bool is_value(const Hash& name) { return is_unhashed(name) || name.view().ends_with(hashed_mark); }

bool may_upload(const LinkKey& sender, const Hash& name) {
  return !is_unhashed(name) ||
         name.view().substr(sizeof(Nonce), sender_bytes) == sender.view().substr(0, sender_bytes);
}

void start_sodium() {
  static const bool started = sodium_init() >= 0;
  if (!started) fail("libsodium could not start");
}

Hash hash_of(std::string_view bytes) {
  start_sodium();
  Hash hash;
  crypto_generichash(hash.bytes.data(), hash.bytes.size(),
                     reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), nullptr, 0);
  return hash;
}

std::optional<BlobRef> BlobRef::from(const pb::BlobRef& message) {
  const auto hash = Hash::from(message.hash());
  if (!hash || message.size() > limits::blob_bytes) return std::nullopt;
  return BlobRef{*hash, message.size()};
}

void BlobRef::write_to(pb::BlobRef& message) const {
  message.set_hash(hash.str());
  message.set_size(size);
}

std::size_t chunk_count(std::uint64_t blob_size) {
  return (blob_size + limits::chunk_bytes - 1) / limits::chunk_bytes;
}

bool chunk_list_matches(const BlobRef& blob, std::string_view chunk_list) {
  if (chunk_list.size() != chunk_count(blob.size) * sizeof(Hash)) return false;
  if (is_unhashed(blob.hash)) return true;
  for (std::size_t at = 0; at < chunk_list.size(); at += sizeof(Hash)) {
    if (chunk_list.substr(at, sizeof(Hash)) == Hash{}.view()) return false;
  }
  const Hash name = name_of(blob.size, chunk_list);
  return (is_value(blob.hash) ? marked(name, hashed_mark) : name) == blob.hash;
}

std::vector<std::size_t> wrong_chunks(std::string_view chunk_list, std::span<const std::size_t> indices,
                                      std::string_view bytes, std::size_t first) {
  const auto listed = [&](std::size_t index) {
    return chunk_list.substr(index * sizeof(Hash), sizeof(Hash));
  };
  if (indices.empty() || listed(0) == Hash{}.view()) return {};
  std::vector<std::string_view> chunks;
  for (const std::size_t index : indices)
    chunks.push_back(bytes.substr((index - first) * limits::chunk_bytes, limits::chunk_bytes));
  const std::vector<Hash> hashes = hash_chunks(chunks);
  std::vector<std::size_t> wrong;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (hashes[i].view() != listed(indices[i])) wrong.push_back(indices[i]);
  }
  return wrong;
}

Blob Blob::hashed_value(std::string bytes) {
  Blob blob = of(std::move(bytes));
  blob.ref.hash = marked(blob.ref.hash, hashed_mark);
  return blob;
}

Blob Blob::unhashed_value(std::string bytes, const LinkKey& sender, const Nonce& random) {
  const Hash name =
      Hash::from(random.str() + sender.str().substr(0, sender_bytes) + std::string(unhashed_mark)).value();
  std::string list(chunk_count(bytes.size()) * sizeof(Hash), '\0');
  return {{name, bytes.size()}, std::move(list), std::move(bytes)};
}

Blob Blob::of(std::string bytes) {
  std::vector<std::string_view> chunks;
  for (std::size_t at = 0; at < bytes.size(); at += limits::chunk_bytes)
    chunks.push_back(std::string_view(bytes).substr(at, limits::chunk_bytes));
  std::string list;
  for (const Hash& hash : hash_chunks(chunks)) list += hash.view();
  const BlobRef ref{name_of(bytes.size(), list), bytes.size()};
  return {ref, std::move(list), std::move(bytes)};
}

}  // namespace warmgrid
