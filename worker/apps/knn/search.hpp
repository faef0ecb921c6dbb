// Exact nearest neighbours within one shard, on one thread.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "worker/apps/knn/knn.hpp"

namespace warmgrid::knn {

struct Rows {
  std::string_view bytes;  // aligned for the element
  Element element{};
  std::uint64_t row_bytes = 0;
  std::uint64_t first_row = 0;
};

// Throws std::invalid_argument, with a message for the user, if the request is out of bounds or does not
// suit the rows. Returns a default Answer if there is no row or no query, and soon after `cancelled` first
// says yes.
Answer search(
    const Rows& rows, const Request& request, const std::function<bool()>& cancelled = [] { return false; });

}  // namespace warmgrid::knn
