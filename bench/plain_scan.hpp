// The nearest-neighbour loop that anyone would write, left to the compiler to vectorise for this processor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace warmgrid::bench {

inline constexpr std::size_t scan_width = 128;

// The squared distance and index of the `k` nearest rows, nearest first.
std::vector<std::pair<float, std::uint64_t>> plain_scan(std::span<const float> rows,
                                                        std::span<const float, scan_width> query,
                                                        std::size_t k);

}  // namespace warmgrid::bench
