// BLAKE2b-256 of several chunks at once, one to each lane of the processor's vectors. libsodium hashes one
// message at a time, at a fraction of the speed, and the tests hold this against it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "protocol/messages/ids.hpp"

namespace warmgrid {

inline constexpr std::size_t chunks_hashed_together = 8;

// The same as hash_of() on each.
std::vector<Hash> hash_chunks(std::span<const std::string_view> chunks);

}  // namespace warmgrid
