// RFC 7693 defines the function.
#include "protocol/messages/chunk_hashes.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "protocol/messages/blob.hpp"
#include "protocol/messages/limits.hpp"

namespace warmgrid {
namespace {

constexpr std::size_t block_bytes = 128;
constexpr std::array<std::uint64_t, 8> initial{0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                               0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                               0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};
constexpr std::uint64_t parameters = 0x01010000 | sizeof(Hash);
// For each round, the order in which it takes a block's words, a hex digit each.
constexpr std::array<std::uint64_t, 10> schedule{
    0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8, 0x905724afe1bc683d,
    0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a, 0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};

using Starts = std::array<const char*, chunks_hashed_together>;
using Hashes = std::array<Hash, chunks_hashed_together>;
using FourWords [[gnu::vector_size(32)]] = std::uint64_t;
using EightWords [[gnu::vector_size(64)]] = std::uint64_t;

template <class Words>
[[gnu::always_inline]] inline void half_mix(Words& a, Words& b, Words& c, Words& d, const Words& word,
                                            int first, int second) {
  a += b + word;
  d ^= a;
  d = d >> first | d << (64 - first);
  c += d;
  b ^= c;
  b = b >> second | b << (64 - second);
}

template <class Words>
[[gnu::always_inline]] inline void compress(std::array<Words, 8>& state, const std::array<Words, 16>& block,
                                            std::uint64_t bytes_so_far) {
  std::array<Words, 16> v{};
#pragma GCC unroll 8
  for (std::size_t i = 0; i < 8; ++i) {
    v[i] = state[i];
    v[8 + i] = Words{} + initial[i];
  }
  v[12] ^= bytes_so_far;
  if (bytes_so_far == limits::chunk_bytes) v[14] = ~v[14];
#pragma GCC unroll 12
  for (std::size_t round = 0; round < 12; ++round) {
    // The four columns, and then the four diagonals.
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) {
      const std::uint64_t digits = schedule[round % schedule.size()] >> (56 - 8 * i);
      const std::size_t slant = i / 4;
      Words& b = v[4 + (i + slant) % 4];
      Words& c = v[8 + (i + 2 * slant) % 4];
      Words& d = v[12 + (i + 3 * slant) % 4];
      half_mix(v[i % 4], b, c, d, block[digits >> 4 & 15], 32, 24);
      half_mix(v[i % 4], b, c, d, block[digits & 15], 16, 63);
    }
  }
#pragma GCC unroll 8
  for (std::size_t i = 0; i < 8; ++i) state[i] ^= v[i] ^ v[8 + i];
}

// Of whole chunks.
template <class Words>
[[gnu::always_inline]] inline void hash_lanes(const Starts& starts, Hashes& hashes) {
  constexpr std::size_t lanes = sizeof(Words) / sizeof(std::uint64_t);
  std::array<Words, 8> state;
  for (std::size_t i = 0; i < 8; ++i) state[i] = Words{} + (initial[i] ^ (i == 0 ? parameters : 0));
  for (std::size_t at = 0; at < limits::chunk_bytes; at += block_bytes) {
    std::array<Words, 16> block;
#pragma GCC unroll 16
    for (std::size_t word = 0; word < block.size(); ++word) {
      Words across{};
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        std::uint64_t value = 0;
        std::memcpy(&value, starts[lane] + at + word * sizeof value, sizeof value);
        across[lane] = value;
      }
      block[word] = across;
    }
    compress(state, block, at + block_bytes);
  }
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    const std::array<std::uint64_t, 4> words{state[0][lane], state[1][lane], state[2][lane], state[3][lane]};
    std::memcpy(hashes[lane].bytes.data(), words.data(), sizeof words);
  }
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] void hash_eight(const Starts& starts, Hashes& hashes) {
  hash_lanes<EightWords>(starts, hashes);
}

[[gnu::target("avx2")]] void hash_four(const Starts& starts, Hashes& hashes) {
  hash_lanes<FourWords>(starts, hashes);
}

// Returns how many it has hashed: none if that would not pay.
std::size_t hash_some(const Starts& starts, std::size_t count, Hashes& hashes) {
  if (count > 4 && __builtin_cpu_supports("avx512f")) return hash_eight(starts, hashes), count;
  if (count < 3 || !__builtin_cpu_supports("avx2")) return 0;
  hash_four(starts, hashes);
  return std::min<std::size_t>(count, 4);
}
#else
std::size_t hash_some(const Starts&, std::size_t, Hashes&) { return 0; }
#endif

}  // namespace

std::vector<Hash> hash_chunks(std::span<const std::string_view> chunks) {
  std::vector<Hash> all;
  while (!chunks.empty()) {
    Starts starts;
    starts.fill(chunks.front().data());
    std::size_t whole = 0;
    for (; whole < std::min(starts.size(), chunks.size()) && chunks[whole].size() == limits::chunk_bytes;
         ++whole)
      starts[whole] = chunks[whole].data();
    Hashes hashes;
    std::size_t done = hash_some(starts, whole, hashes);
    if (done == 0) hashes[done++] = hash_of(chunks.front());
    all.insert(all.end(), hashes.begin(), hashes.begin() + static_cast<std::ptrdiff_t>(done));
    chunks = chunks.subspan(done);
  }
  return all;
}

}  // namespace warmgrid
