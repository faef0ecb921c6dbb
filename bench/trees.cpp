// A sum of 1 MiB over 16 peers, with trees and without. Each peer has a namespace and a line of 100 Mbit/s,
// and so has the coordinator, which shares its own with the driver.
#include <fstream>
#include <numeric>

#include "base/units.hpp"
#include "bench/wide_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

constexpr int peers = 16;
constexpr std::size_t value_bytes = 1 * MiB;
constexpr std::string_view coordinator = "10.79.0.100:7700";

std::string shaping_of(const std::string& device) {
  return fmt::format("tc qdisc add dev {} root tbf rate 100mbit burst 64kb latency 50ms", device);
}

// Received and sent, on this namespace's line.
std::array<double, 2> line_bytes() {
  std::ifstream table("/proc/self/net/dev");
  for (std::string word; table >> word && word != "eth0:";) continue;
  std::array<double, 9> columns{};
  for (double& column : columns) table >> column;
  return {columns.front(), columns.back()};
}

class Pool {
 public:
  Pool() {
    if (!switch_.came_up()) fail("namespaces are forbidden here");
    switch_.must("ip link add lan up type bridge");
    const std::string script = fmt::format(
        "PATH=$PATH:/usr/sbin; ip link set lo up; ip link add eth0 up type veth peer name p0 netns {}; "
        "ip addr add 10.79.0.100/24 dev eth0; {}",
        switch_.pid(), shaping_of("eth0"));
    if (const Finished done = run({"sh", "-ec", script}); done.status != 0) fail("{}", done.err);
    switch_.must("ip link set p0 master lan up; " + shaping_of("p0"));
    grid_.up({"--peers", std::to_string(peers)});
    grid_.ok({"down"});
    for (int number = 1; number <= peers; ++number) add_peer(number);
  }

  // Prints a row, and returns the median round.
  double measure(const char* title, const std::string& tree_peers, std::size_t shards) const {
    const Process daemon({built("bin/warmgrid-coordinator"), "--dir", grid_.folder("coordinator"), "--listen",
                          std::string(coordinator), "--tree-peers", tree_peers});
    const auto all_here = [&] {
      return daemon.err().find("listening") != std::string::npos &&
             std::ranges::count(grid_.status().peers, "ready", &GridStatus::Peer::state) == peers;
    };
    if (!eventually(all_here)) fail("the peers did not all join: {}", daemon.err());
    const Grid grid = grid_.connect();
    std::vector<float> factors(shards);
    std::iota(factors.begin(), factors.end(), 1);
    const Dataset data = grid.put(title, factors, 1, {.shard_size = sizeof(float)});
    const Operation op = grid.deploy(built("tests/bin/grid_app")).op("scale");
    std::vector<float> weights(value_bytes / sizeof(float));
    constexpr int first_timed = 4;
    constexpr int timed = 7;
    std::vector<double> times;
    std::array<double, 2> before{};
    for (int round = 0; round < first_timed + timed; ++round, ++weights[0]) {
      if (round == first_timed) before = line_bytes();
      const Stopwatch watch;
      if (data.reduce<std::vector<float>>(op, weights, sum)[0] !=
          std::reduce(factors.begin(), factors.end()) * weights[0])
        fail("the sum is wrong");
      if (round >= first_timed) times.push_back(watch.milliseconds());
    }
    const std::array<double, 2> after = line_bytes();
    fmt::print("| {} | {} | {:.0f} ms | {:.1f} | {:.1f} |\n", shards, title, median(times),
               (after[1] - before[1]) / timed / value_bytes, (after[0] - before[0]) / timed / value_bytes);
    grid_.ok({"rm", title});
    return median(times);
  }

 private:
  void add_peer(int number) {
    const Host& host = hosts_.emplace_back(&switch_);
    if (!host.came_up()) fail("cannot make a namespace");
    const std::string port = fmt::format("p{}", number);
    switch_.must(fmt::format("ip link add {} master lan up type veth peer name eth0 netns {}; {}", port,
                             host.pid(), shaping_of(port)));
    host.must(fmt::format("ip addr add 10.79.0.{}/24 dev eth0; ip link set eth0 up; {}", number,
                          shaping_of("eth0")));
    peers_.emplace_back(
        host.inside({built("bin/warmgrid-peer"), "run", "--dir", grid_.folder(fmt::format("peer-{}", number)),
                     "--coordinator", std::string(coordinator), "--dedicated", "--cpus", "1"}));
  }

  LocalGrid grid_;
  Host switch_;
  std::deque<Host> hosts_;
  std::deque<Process> peers_;
};

}  // namespace
}  // namespace warmgrid::bench

int main(int argc, char** argv) {
  using namespace warmgrid::bench;
  WideGrid::enter_namespaces(argc, argv);
  fmt::print(
      "{}\n| shards | way | a round | values that the coordinator sends | and receives |\n| --- | --- | --- "
      "| --- | --- |\n",
      hardware());
  const Pool pool;
  const std::size_t shards = argc > 2 ? std::stoul(argv[2]) : peers;
  const double direct = pool.measure("direct", "1000", shards);
  const double trees = pool.measure("trees", "64", shards);
  fmt::print("trees are {:.2f} times as fast\n", direct / trees);
  return 0;
}
