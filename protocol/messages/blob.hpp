// Blobs: bytes named by a BLAKE2b hash that also lets each chunk be checked on its own.
//
// A blob is cut into chunks of limits::chunk_bytes. Its chunk list is their hashes, one after another,
// and its name is the hash of its size and that list. So whoever knows the name can check the list, and
// then any chunk from any source, while hashing each byte once.
//
// A value is a blob that only a round needs, and that the coordinator keeps in memory. Its name ends in a
// mark, so it never stands in for a stored blob. One that nobody will compare is not hashed at all: its name
// is random, its chunk list is zeros, and it travels only between the coordinator and its members.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/messages/ids.hpp"

namespace warmgrid {

namespace pb {
class BlobRef;
}

// Lets libsodium pick its fastest code. Cheap after the first call.
void start_sodium();
// Plain BLAKE2b-256.
Hash hash_of(std::string_view bytes);

struct BlobRef {
  Hash hash;
  std::uint64_t size = 0;

  // Empty when the hash is malformed or the size is over limits::blob_bytes.
  static std::optional<BlobRef> from(const pb::BlobRef& message);
  void write_to(pb::BlobRef& message) const;

  auto operator<=>(const BlobRef&) const = default;
};

bool is_value(const Hash& name);
bool is_unhashed(const Hash& name);
// Only the one who made up a name may say what it holds.
bool may_upload(const LinkKey& sender, const Hash& name);

std::size_t chunk_count(std::uint64_t blob_size);
bool chunk_list_matches(const BlobRef& blob, std::string_view chunk_list);
// Those of the chunks at `indices` that do not match the list. `bytes` start with the chunk at `first`.
std::vector<std::size_t> wrong_chunks(std::string_view chunk_list, std::span<const std::size_t> indices,
                                      std::string_view bytes, std::size_t first = 0);

// A blob in memory. Whoever fills one in has checked `bytes` against `ref`.
struct Blob {
  BlobRef ref;
  std::string chunk_list;
  std::string bytes;

  static Blob of(std::string bytes);
  static Blob hashed_value(std::string bytes);
  static Blob unhashed_value(std::string bytes, const LinkKey& sender, const Nonce& random);
};
using SharedBlob = std::shared_ptr<const Blob>;

}  // namespace warmgrid
