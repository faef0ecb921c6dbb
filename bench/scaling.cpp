// How the coordinator's cost grows with peers, shards and data.
#include <thread>

#include "bench/timing.hpp"
#include "protocol/link/loop.hpp"
#include "tests/support/crowd.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

// The peers are real cores in this process, so that a thousand fit on one machine. Only the coordinator's own
// processor time is counted.
void measure_rounds(std::size_t peers, std::uint32_t shards) {
  const LocalGrid local({"--peers", "1"});
  local.ok({"peer", "drain", "peer-1"});
  const Crowd crowd(local.home(), peers, GiB);
  const auto all_here = [&] {
    return std::ranges::count(local.status().peers, "ready", &GridStatus::Peer::state) ==
           static_cast<long>(peers);
  };
  if (!eventually(all_here)) throw std::runtime_error("the peers did not all join");
  const Grid grid = local.connect();
  const Dataset data =
      grid.put_bytes("d", seeded_bytes(16 * shards, 1), Element::bytes, 16, {.shard_size = 16}).dataset;
  const Operation op = grid.deploy(built("libexec/warmgrid/echo")).op("echo");
  // Meanwhile the relays are chosen, and the peers are proven.
  int warming = 0;
  for (const Stopwatch watch; watch.milliseconds() < 3000 || warming < 150; ++warming) data.map<Nothing>(op);
  const pid_t coordinator = local.status().coordinator;
  const double before = cpu_seconds(coordinator);
  double rounds = 0;
  for (const Stopwatch watch; watch.milliseconds() < 2000; ++rounds) data.map<Nothing>(op);
  const double micros = (cpu_seconds(coordinator) - before) / rounds * 1e6;
  fmt::print("| {} | {} | {:.0f} | {:.0f} |\n", peers, shards, micros, rounds / 2);
}

void measure_idle() {
  const LocalGrid grid({"--peers", "2"});
  grid.ok({"put", "d", grid.files().write("text", "a\nb\n"), "--shard-size", "2"});
  grid.ok({"exec", "d", "--", "cat"});
  const GridStatus status = grid.status();
  const auto spent = [&] {
    double seconds = cpu_seconds(status.coordinator);
    for (const GridStatus::Peer& peer : status.peers)
      seconds += cpu_seconds(peer.pid) + cpu_seconds(peer.workers.at(0));
    return seconds;
  };
  std::this_thread::sleep_for(4s);
  const double before = spent();
  std::this_thread::sleep_for(10s);
  fmt::print("idle, a coordinator, two peers and their workers use {:.2f}% of a core\n",
             (spent() - before) * 10);
}

}  // namespace
}  // namespace warmgrid::bench

// With a number of peers and of shards, it measures only that.
int main(int argc, char** argv) {
  using namespace warmgrid::bench;
  warmgrid::link::raise_descriptor_limit();
  fmt::print("{}\n| peers | shards | the coordinator's CPU for a round, µs | rounds a second |\n",
             hardware());
  if (argc == 3) return measure_rounds(std::stoul(argv[1]), std::stoul(argv[2])), 0;
  for (const auto& [peers, shards] : {std::pair{2, 64},
                                      {2, 1000},
                                      {2, 10'000},
                                      {10, 10'000},
                                      {100, 1000},
                                      {100, 10'000},
                                      {1000, 64},
                                      {1000, 1000},
                                      {1000, 10'000}})
    measure_rounds(peers, shards);
  measure_idle();
  return 0;
}
