// What one far or slow peer costs a pool of two, whose own line has 100 Mbit/s and no delay.
#include "base/units.hpp"
#include "bench/wide_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace std::chrono_literals;

constexpr LineTerms lan{0ms, 100e6 / 8};

double time_put(const WideGrid& grid, std::uint64_t seed) {
  const std::string file = grid.files().write("data", test::seeded_bytes(32 * MiB, seed));
  const Stopwatch watch;
  grid.ok_as("user", {"warmgrid", "put", std::to_string(seed), file, "--format", "records:8"});
  return watch.milliseconds();
}

// Every peer holds every shard.
double time_query(const WideGrid& grid) {
  const std::string file = grid.files().write("rows", test::seeded_bytes(96 * KiB, 1));
  grid.ok_as("user", {"warmgrid", "put", "rows", file, "--format", "uint8:128", "--shard-size", "1KiB",
                      "--replicas", "3"});
  return nlohmann::json::parse(
             grid.ok_as("user", {"warmgrid", "bench", "knn", "rows", "--seconds", "3", "--json"}))
      .at("p50_ms");
}

void compare(const char* title, const LineTerms& third,
             const std::function<double(const WideGrid&)>& measure) {
  WideGrid grid({0ms}, lan);
  grid.add_user("user");
  const double without = measure(grid);
  grid.add_peer("third", third);
  std::this_thread::sleep_for(3s);
  const double with = measure(grid);
  fmt::print("| {} | {:.1f} ms | {:.1f} ms | {:.2f} |\n", title, without, with, with / without);
}

}  // namespace
}  // namespace warmgrid::bench

int main(int argc, char** argv) {
  using namespace warmgrid::bench;
  WideGrid::enter_namespaces(argc, argv);
  fmt::print("{}\n| work, and the third peer | without it | with it | ratio |\n| --- | --- | --- | --- |\n",
             hardware());
  compare("a small query; a round trip of 50 ms", {25ms}, time_query);
  std::uint64_t seed = 0;
  compare("a `put` of 32 MiB; 1 Mbit/s", {0ms, 1e6 / 8},
          [&](const WideGrid& grid) { return time_put(grid, ++seed); });
  return 0;
}
