#include "bench/plain_scan.hpp"

#include <algorithm>

namespace warmgrid::bench {

std::vector<std::pair<float, std::uint64_t>> plain_scan(std::span<const float> rows,
                                                        std::span<const float, scan_width> query,
                                                        std::size_t k) {
  std::vector<std::pair<float, std::uint64_t>> best;
  for (std::uint64_t row = 0; row < rows.size() / scan_width; ++row) {
    float distance = 0;
    for (std::size_t j = 0; j < scan_width; ++j) {
      const float gap = rows[row * scan_width + j] - query[j];
      distance += gap * gap;
    }
    if (best.size() == k && distance >= best.back().first) continue;
    const std::pair found{distance, row};
    best.insert(std::ranges::upper_bound(best, found), found);
    if (best.size() > k) best.pop_back();
  }
  return best;
}

}  // namespace warmgrid::bench
