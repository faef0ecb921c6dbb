#include "sim/outcome.hpp"

#include <cmath>

namespace warmgrid::sim {

Duration Outcome::latency(double quantile) const {
  if (rounds.empty()) return {};
  std::vector<Duration> times(rounds.size());
  std::ranges::transform(rounds, times.begin(), &Round::took);
  const auto rank = static_cast<std::ptrdiff_t>(std::ceil(quantile * static_cast<double>(times.size())));
  const auto chosen = times.begin() + std::clamp<std::ptrdiff_t>(rank - 1, 0, std::ssize(times) - 1);
  std::ranges::nth_element(times, chosen);
  return *chosen;
}

}  // namespace warmgrid::sim
