// A round with 20 ms each way from the driver to the coordinator, and from there to the peers.
#include "bench/wide_grid.hpp"

int main(int argc, char** argv) {
  using namespace warmgrid::bench;
  WideGrid::enter_namespaces(argc, argv);
  constexpr std::chrono::milliseconds delay{20};
  const WideGrid grid({delay}, {delay});
  grid.add_user("user");
  const double round = grid.empty_round("user");
  fmt::print("{}\nan empty round of 64 shards takes {:.1f} ms: {:.3f} times the two round trips\n",
             hardware(), round, round / (4 * delay.count()));
  return 0;
}
