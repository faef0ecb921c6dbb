// The work that every rival is given, with C linkage so that Python can call it.
#pragma once

#include <cstdint>

extern "C" {

struct Hit {
  double distance;
  std::uint64_t row;
};
inline constexpr int hits_wanted = 10;

// Writes the ten nearest of `count` rows, which are numbered from `first`.
void nearest_rows(const float* rows, std::uint64_t count, std::uint64_t first, const float* query, Hit* hits);
}
