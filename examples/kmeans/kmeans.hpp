// What the k-means worker and driver send each other.
#pragma once

#include <cstdint>
#include <vector>
#include <warmgrid/codec.hpp>

namespace kmeans {

// One centre after another, each as wide as a row.
using Centres = std::vector<double>;

// What some rows add to each cluster.
struct Tally {
  std::vector<double> sums;           // laid out like Centres
  std::vector<std::uint64_t> counts;  // of rows
  double inertia = 0;                 // the sum of their squared distances to their centres
};

}  // namespace kmeans

template <>
struct warmgrid::Codec<kmeans::Tally> {
  static void write(ValueWriter& out, const kmeans::Tally& tally) {
    out.put(tally.sums, tally.counts, tally.inertia);
  }
  static kmeans::Tally read(ValueReader& in) {
    return {in.get<std::vector<double>>(), in.get<std::vector<std::uint64_t>>(), in.get<double>()};
  }
};
