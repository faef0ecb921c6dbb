// The two functions that dispatch takes from libhwy. Debian ships that only as a shared library, which a
// peer need not have, so the app links these instead.
#include "worker/apps/knn/cpu.hpp"

namespace hwy {

std::int64_t SupportedTargets() { return warmgrid::knn::offered_targets(); }

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
