// Moves workers that keep to some of the cores off those that the owner's programs fill.
#pragma once

#include <vector>

#include "peer/platform/machine.hpp"
#include "peer/sandbox/sandbox.hpp"
#include "protocol/ids.hpp"

namespace warmgrid::peer {

class Usher {
 public:
  // Call it often, with every worker. It acts at most once a second.
  void place(const std::vector<const Child*>& workers, Time now);

 private:
  std::vector<int> order_ = cores_in_order();  // a worker keeps to the first ones
  CoreTimes before_;
  Time measured_;
  bool has_traded_ = false;
};

}  // namespace warmgrid::peer
