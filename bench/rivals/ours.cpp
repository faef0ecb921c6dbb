// ours DATA|--values: warmgrid's figures on two peers, as a line of JSON.
#include <iostream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "bench/rivals/uneven.hpp"
#include "bench/rivals/work.hpp"
#include "bench/timing.hpp"
#include "tests/e2e/grid/grid_app.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

double measure(const LocalGrid& grid, Words words, const char* figure = "p50_ms") {
  words.insert(words.begin(), "bench");
  words.insert(words.end(), {"--seconds", "1.5", "--json"});
  return nlohmann::json::parse(grid.ok(words)).at(figure);
}

// Also holds the built-in app's whole answer against this one's.
double query_with_the_rivals_loop(const LocalGrid& local) {
  const Grid grid = local.connect();
  const Dataset data = grid.dataset("vectors");
  const Operation op = grid.deploy(built("bench/rival_app")).op("scan");
  const std::string bytes = data.read(data.shards() - 1).substr(0, data.row_bytes());
  const auto query = decode<std::vector<float>>(bytes);
  std::vector<Hit> all;
  std::vector<double> times(45);
  for (double& time : times) {
    const Stopwatch watch;
    all.clear();
    for (const std::vector<Hit>& hits : data.map<std::vector<Hit>>(op, query))
      all.insert(all.end(), hits.begin(), hits.end());
    std::ranges::partial_sort(all, all.begin() + hits_wanted, {}, &Hit::distance);
    time = watch.milliseconds();
  }
  std::string rows;
  for (int i = 0; i < hits_wanted; ++i)
    rows += std::to_string(all[i].row) + (i + 1 < hits_wanted ? ' ' : '\n');
  if (local.ok({"knn", "vectors", local.files().write("query", bytes), "--format", "float32:128"}) != rows)
    throw std::runtime_error("the two scans disagree");
  return median(times);
}

double uneven_round(const LocalGrid& local) {
  if (!mark(local.peer(2).pid)) throw std::runtime_error("cannot mark a peer");
  const Grid grid = local.connect();
  std::vector<std::uint64_t> rows(uneven_tasks);
  std::iota(rows.begin(), rows.end(), 0);
  const Dataset data = grid.put("uneven", rows, 1, {.shard_size = sizeof rows[0]});
  const Operation op = grid.deploy(built("bench/rival_app")).op("work");
  // The median passes over the first few, in which the coordinator learns the peers' speeds.
  std::vector<double> times(25);
  for (double& time : times) {
    const Stopwatch watch;
    data.map<Nothing>(op);
    time = watch.milliseconds();
  }
  return median(times);
}

// As values.py does.
nlohmann::json rounds_with_values(const LocalGrid& local) {
  constexpr float shards = 64;
  const Grid grid = local.connect();
  const Dataset data = grid.put("ones", std::vector<float>(64, 1), 1, {.shard_size = sizeof(float)});
  const App app = grid.deploy(built("bench/rival_app"));
  const auto time = [&](const char* operation, std::size_t kib) {
    std::vector<float> weights(256 * kib, 1);
    std::vector<double> times;
    for (const Stopwatch all; all.milliseconds() < 1500 || times.size() < 5; ++weights[0]) {
      const Stopwatch one;
      if (data.reduce<std::vector<float>>(app.op(operation), weights, sum)[0] != shards * weights[0])
        throw std::runtime_error("the sum is wrong");
      times.push_back(one.milliseconds());
    }
    return median(times);
  };
  nlohmann::json figures{{"parameter", time("first", 32UL * 1024)}};
  for (const std::size_t kib : {4, 60, 1024, 8192})
    figures["sum_" + std::to_string(kib)] = time("gradient", kib);
  return figures;
}

}  // namespace
}  // namespace warmgrid::bench

int main(int argc, char** argv) {
  using namespace warmgrid::bench;
  if (argc != 2) return 2;
  const LocalGrid grid({"--peers", "2", "--cpus", "1"});
  if (!grid.peer(1).sandboxed) throw std::runtime_error("the workers have no sandbox");
  if (std::string_view(argv[1]) == "--values") return std::cout << rounds_with_values(grid) << '\n', 0;
  nlohmann::json figures{{"empty_2", measure(grid, {"rounds", "--shards", "2"})},
                         {"empty_64", measure(grid, {"rounds", "--shards", "64"})},
                         {"tasks", measure(grid, {"tasks"}, "per_s")},
                         {"single_tasks", measure(grid, {"tasks", "--singly"}, "per_s")}};
  figures["compiled"] = figures["empty_2"];
  const Stopwatch loading;
  grid.ok({"put", "vectors", argv[1], "--format", "float32:128", "--replicas", "1"});
  figures["load"] = loading.milliseconds();
  grid.ok({"replicas", "vectors", "2"});
  while (grid.status().datasets.at(0).min_replicas < 2) std::this_thread::sleep_for(200ms);
  ::sync();
  figures["query"] = measure(grid, {"knn", "vectors"});
  figures["batch"] = measure(grid, {"knn", "vectors", "--queries", "100"});
  figures["same_kernel"] = query_with_the_rivals_loop(grid);
  figures["note"] = "on " + hardware();
  figures["uneven"] = uneven_round(grid);
  std::cout << figures << '\n';
  return 0;
}
