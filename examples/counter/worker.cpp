// The smallest app: counts a shard's values above a threshold.
#include <algorithm>
#include <warmgrid/worker.hpp>

int main() {
  warmgrid::Worker worker;
  worker.on("count", [](const warmgrid::Shard& shard, double threshold) -> std::int64_t {
    return std::ranges::count_if(shard.as<double>(), [&](double x) { return x > threshold; });
  });
  return worker.serve();
}
