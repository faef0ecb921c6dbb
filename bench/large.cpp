// A query over 1 GiB and over 10 GiB, beside a plain scan of the same files by two threads of this process.
// It needs 20 GiB of disk.
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <future>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/errors.hpp"
#include "base/os/files.hpp"
#include "bench/timing.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

// It adds up their words.
double time_plain_scan(const std::vector<std::filesystem::path>& files) {
  std::vector<std::span<std::uint64_t>> maps;
  for (const std::filesystem::path& path : files) {
    const std::size_t size = std::filesystem::file_size(path);
    void* start =
        ::mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, open_file(path, O_RDONLY).get(), 0);
    if (start == MAP_FAILED) fail_errno("cannot map {}", path.string());
    maps.emplace_back(static_cast<std::uint64_t*>(start), size / sizeof(std::uint64_t));
  }
  std::vector<double> times(11);
  for (double& time : times) {
    std::atomic<std::size_t> next = 0;
    const auto scan = [&] {
      std::uint64_t sum = 0;
      for (std::size_t file = 0; (file = next++) < maps.size();)
        sum += std::reduce(maps[file].begin(), maps[file].end());
      return sum;
    };
    const Stopwatch watch;
    auto other = std::async(std::launch::async, scan);
    const std::uint64_t own = scan();
    if (own + other.get() == 0) fail("the scan has read nothing");
    time = watch.milliseconds();
  }
  for (const auto& map : maps) ::munmap(map.data(), map.size_bytes());
  return median(times);
}

std::pair<double, double> measure(std::uint64_t gibibytes) {
  const LocalGrid grid({"--peers", "2", "--cpus", "1", "--memory", "6GiB"});
  const Finished put =
      run({"sh", "-c",
           R"(head -c "$1"G /dev/urandom | "$0" put d - --format uint8:128 --replicas 1 --shard-size 32MiB)",
           built("bin/warmgrid"), std::to_string(gibibytes)},
          {"WARMGRID_HOME=" + grid.home().string()});
  if (put.status != 0) fail("{}", put.err);
  ::sync();
  const double query =
      nlohmann::json::parse(grid.ok({"bench", "knn", "d", "--seconds", "4", "--json"})).at("p50_ms");
  std::vector<std::filesystem::path> files = grid.blobs("peer-1");
  std::ranges::copy(grid.blobs("peer-2"), std::back_inserter(files));
  const double scan = time_plain_scan(files);
  const pid_t coordinator = grid.status().coordinator;
  fmt::print("| {} GiB | {:.1f} ms | {:.1f} ms | {} MiB, {} MiB |\n", gibibytes, query, scan,
             proc_number(coordinator, "status", "VmHWM") / 1024,
             proc_number(coordinator, "status", "VmRSS") / 1024);
  return {query, scan};
}

}  // namespace
}  // namespace warmgrid::bench

int main() {
  using namespace warmgrid::bench;
  fmt::print("{}\n| data | a query | a plain scan | the coordinator's memory, at its peak and afterwards |\n",
             hardware());
  fmt::print("| --- | --- | --- | --- |\n");
  const auto [small_query, small_scan] = measure(1);
  const auto [query, scan] = measure(10);
  fmt::print("| ratio | {:.1f} | {:.1f} | |\n", query / small_query, scan / small_scan);
  return 0;
}
