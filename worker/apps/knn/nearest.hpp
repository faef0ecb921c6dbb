// The best rows seen so far for one query.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <span>

#include "worker/apps/knn/knn.hpp"

namespace warmgrid::knn {

// A heap with the farthest neighbour on top, in storage that the caller owns. It starts full of
// placeholders that every row beats.
class Nearest {
 public:
  explicit Nearest(std::span<Neighbour> storage) : heap_(storage) {
    std::ranges::fill(heap_, Neighbour{nan_distance, std::numeric_limits<std::uint64_t>::max()});
  }

  // No row farther than this is wanted. While it is NaN, any row may be.
  double radius() const { return heap_.front().distance; }

  // Returns whether the candidate was kept.
  bool offer(Neighbour candidate) {
    if (!nearer(candidate, heap_.front())) return false;
    std::size_t hole = 0;
    for (std::size_t child = 1; child < heap_.size(); child = 2 * hole + 1) {
      if (child + 1 < heap_.size()) child += nearer(heap_[child], heap_[child + 1]) ? 1 : 0;
      if (!nearer(candidate, heap_[child])) break;
      heap_[hole] = heap_[child];
      hole = child;
    }
    heap_[hole] = candidate;
    return true;
  }

  // Leaves the storage nearest first. Nothing may be offered afterwards.
  void sort() { std::ranges::sort(heap_, nearer); }

 private:
  std::span<Neighbour> heap_;
};

}  // namespace warmgrid::knn
