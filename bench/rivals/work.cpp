#include "bench/rivals/work.hpp"

#include "bench/plain_scan.hpp"

void nearest_rows(const float* rows, std::uint64_t count, std::uint64_t first, const float* query,
                  Hit* hits) {
  using namespace warmgrid::bench;
  for (const auto& [distance, row] : plain_scan(
           {rows, count * scan_width}, std::span<const float, scan_width>(query, scan_width), hits_wanted)) {
    *hits++ = {distance, first + row};
  }
}
