// The k-means app: gives each of a shard's rows to its nearest centre.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <warmgrid/worker.hpp>

#include "kmeans.hpp"

namespace {

using kmeans::Centres;
using kmeans::Tally;
using warmgrid::Shard;
using Vector = std::span<const double>;

std::size_t width_of(const Shard& shard) { return shard.row_bytes() / element_size(shard.element()); }

void read_row(const Shard& shard, std::size_t index, std::span<double> row) {
  const auto copy = [&](auto all) {
    std::ranges::copy(all.subspan(index * row.size(), row.size()), row.begin());
  };
  if (shard.element() == warmgrid::Element::uint8) return copy(shard.as<std::uint8_t>());
  copy(shard.as<float>());
}

double square(double x) { return x * x; }

double length_of(Vector a) { return std::sqrt(std::transform_reduce(a.begin(), a.end(), a.begin(), 0.0)); }

double squared_distance(Vector a, Vector b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus{},
                               [](double x, double y) { return square(x - y); });
}

// Runs once for each shard, and serves every iteration of every run.
std::vector<double> row_lengths(const Shard& shard) {
  std::vector<double> lengths(shard.rows());
  std::vector<double> row(width_of(shard));
  for (std::size_t i = 0; i < shard.rows(); ++i) {
    read_row(shard, i, row);
    lengths[i] = length_of(row);
    if (!std::isfinite(lengths[i]))
      throw std::runtime_error("row " + std::to_string(shard.first_row() + i) +
                               " holds a NaN or an infinity");
  }
  return lengths;
}

// Those of the dataset's rows `wanted` that are in this shard.
Centres pick(const Shard& shard, const std::vector<std::uint64_t>& wanted) {
  Centres picked;
  for (const std::uint64_t row : wanted) {
    if (row < shard.first_row() || row >= shard.first_row() + shard.rows()) continue;
    picked.resize(picked.size() + width_of(shard));
    read_row(shard, row - shard.first_row(), std::span(picked).last(width_of(shard)));
  }
  return picked;
}

Tally assign(const Shard& shard, const Centres& centres) {
  const std::size_t width = width_of(shard);
  const std::size_t k = centres.size() / width;
  if (k == 0 || k * width != centres.size()) throw std::runtime_error("the centres do not fit the rows");
  const auto centre = [&](std::size_t c) { return Vector(centres).subspan(c * width, width); };
  std::vector<double> centre_lengths(k);
  for (std::size_t c = 0; c < k; ++c) centre_lengths[c] = length_of(centre(c));
  const auto& lengths = shard.prepared<std::vector<double>>();

  Tally tally{std::vector<double>(k * width), std::vector<std::uint64_t>(k)};
  std::vector<double> row(width);
  for (std::size_t i = 0; i < shard.rows() && !shard.cancelled(); ++i) {
    read_row(shard, i, row);
    std::size_t nearest = 0;
    double least = std::numeric_limits<double>::infinity();
    for (std::size_t c = 0; c < k; ++c) {
      // Two vectors are at least as far apart as their lengths differ.
      if (square(lengths[i] - centre_lengths[c]) > least) continue;
      if (const double distance = squared_distance(row, centre(c)); distance < least) {
        least = distance;
        nearest = c;
      }
    }
    for (std::size_t j = 0; j < width; ++j) tally.sums[nearest * width + j] += row[j];
    ++tally.counts[nearest];
    tally.inertia += least;
  }
  return tally;
}

}  // namespace

int main() {
  warmgrid::Worker worker;
  worker.prepare(row_lengths).on("pick", pick).on("assign", assign);
  return worker.serve();
}
