#include "protocol/messages/blob.hpp"

#include "protocol/messages/limits.hpp"
#include "tests/support/scratch.hpp"

namespace warmgrid::test {
namespace {

TEST(Blob, ChunksHashedTogetherHaveLibsodiumsHashes) {
  for (std::size_t chunks = 0; chunks <= 13; ++chunks) {
    for (const std::size_t tail : {0, 1, 128}) {
      const Blob blob = Blob::of(seeded_bytes(chunks * limits::chunk_bytes + tail, chunks));
      std::string list;
      for (std::size_t at = 0; at < blob.bytes.size(); at += limits::chunk_bytes)
        list += hash_of(std::string_view(blob.bytes).substr(at, limits::chunk_bytes)).view();
      EXPECT_TRUE(blob.chunk_list == list) << chunks << ' ' << tail;
    }
  }
}

TEST(Blob, EachWrongChunkIsFoundAmongOthers) {
  const Blob blob = Blob::of(seeded_bytes(9 * limits::chunk_bytes + 5, 1));
  const std::vector<std::size_t> indices{3, 0, 1, 8, 2, 4, 9, 5, 6, 7};
  EXPECT_THAT(wrong_chunks(blob.chunk_list, indices, blob.bytes), testing::IsEmpty());
  for (const std::size_t index : indices) {
    std::string bytes = blob.bytes;
    bytes[std::min((index + 1) * limits::chunk_bytes, bytes.size()) - 1] ^= 1;
    EXPECT_THAT(wrong_chunks(blob.chunk_list, indices, bytes), testing::ElementsAre(index));
  }
}

}  // namespace
}  // namespace warmgrid::test
