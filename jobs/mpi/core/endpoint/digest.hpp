// Tells a fragment from another that a rerun sent in its place. It stops mistakes, and not forgers.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "jobs/mpi/core/endpoint/wire.hpp"

namespace warmgrid::mpi {

// Never 0.
inline std::uint64_t digest_of(const Envelope& envelope, std::string_view body) {
  return (XXH3_64bits(&envelope, sizeof envelope) ^ XXH3_64bits(body.data(), body.size()) * 3) | 1U;
}

}  // namespace warmgrid::mpi
