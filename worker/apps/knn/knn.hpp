// What a driver needs to ask the built-in nearest-neighbour app and to fold its answers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "warmgrid/codec.hpp"
#include "warmgrid/element.hpp"

namespace warmgrid::knn {

inline constexpr std::string_view operation = "knn";

inline constexpr std::uint32_t max_k = 1U << 16;
inline constexpr std::uint32_t max_width = 1U << 20;
// In one shard's answer, so a request of up to max_neighbours / k queries always fits.
inline constexpr std::size_t max_neighbours = 1U << 19;

// The only NaN in an answer.
inline constexpr double nan_distance = std::numeric_limits<double>::quiet_NaN();

struct Request {
  std::uint32_t k = 0;
  Element element{};  // of the queries: uint8, float32 or float64
  std::uint32_t width = 0;
  std::string queries;  // raw values, row-major
};

struct Neighbour {
  double distance;    // squared Euclidean
  std::uint64_t row;  // in the whole dataset
};

struct Answer {
  std::uint32_t per_query = 0;        // k, or the number of rows if that is less
  std::vector<Neighbour> neighbours;  // per_query for each query in turn, nearest first
};

// The order of an answer. A distance is never negative, so its bits sort as it does, with NaN last.
inline constexpr auto nearer = [](const Neighbour& a, const Neighbour& b) {
  const auto first = std::bit_cast<std::uint64_t>(a.distance);
  const auto second = std::bit_cast<std::uint64_t>(b.distance);
  return first == second ? a.row < b.row : first < second;
};

namespace detail {

[[noreturn]] inline void malformed(const char* why) {
  throw std::runtime_error(std::string("a nearest-neighbour answer is malformed: ") + why);
}

// Returns the number of queries.
inline std::size_t check(const Answer& answer, std::uint32_t k) {
  const std::vector<Neighbour>& all = answer.neighbours;
  if (answer.per_query == 0 && all.empty()) return 0;
  if (answer.per_query > k) malformed("it has more neighbours than were asked for");
  if (answer.per_query == 0 || all.empty() || all.size() % answer.per_query != 0) {
    malformed("its neighbours do not divide among its queries");
  }
  for (std::size_t first = 0; first < all.size(); first += answer.per_query) {
    for (std::size_t i = first; i < first + answer.per_query; ++i) {
      if (std::bit_cast<std::uint64_t>(all[i].distance) > std::bit_cast<std::uint64_t>(nan_distance)) {
        malformed("a distance is negative or a strange NaN");
      }
      if (i > first && !nearer(all[i - 1], all[i])) malformed("its neighbours are out of order");
    }
  }
  return all.size() / answer.per_query;
}

}  // namespace detail

// Keeps the k nearest of both for each query. A default Answer is the identity. Throws std::runtime_error
// if either is malformed or they answer different numbers of queries.
inline Answer merge(Answer total, const Answer& next, std::uint32_t k) {
  const std::size_t queries = detail::check(total, k);
  const std::size_t next_queries = detail::check(next, k);
  if (next_queries == 0) return total;
  if (queries == 0) return next;
  if (queries != next_queries) detail::malformed("shards answered different numbers of queries");

  Answer merged;
  merged.per_query = std::min<std::uint64_t>(k, std::uint64_t{total.per_query} + next.per_query);
  merged.neighbours.reserve(queries * merged.per_query);
  const Neighbour* a = total.neighbours.data();
  const Neighbour* b = next.neighbours.data();
  for (std::size_t query = 0; query < queries; ++query, a += total.per_query, b += next.per_query) {
    for (std::size_t i = 0, j = 0; i + j < merged.per_query;) {
      const bool from_next = i == total.per_query || (j < next.per_query && nearer(b[j], a[i]));
      merged.neighbours.push_back(from_next ? b[j++] : a[i++]);
    }
  }
  return merged;
}

}  // namespace warmgrid::knn

template <>
struct warmgrid::Codec<warmgrid::knn::Request> {
  static void write(ValueWriter& out, const knn::Request& request) {
    out.put(request.k, request.element, request.width, request.queries);
  }
  static knn::Request read(ValueReader& in) {
    return {in.get<std::uint32_t>(), in.get<Element>(), in.get<std::uint32_t>(), in.get<std::string>()};
  }
};

template <>
struct warmgrid::Codec<warmgrid::knn::Answer> {
  static void write(ValueWriter& out, const knn::Answer& answer) {
    out.put(answer.per_query, answer.neighbours);
  }
  static knn::Answer read(ValueReader& in) {
    return {in.get<std::uint32_t>(), in.get<std::vector<knn::Neighbour>>()};
  }
};
