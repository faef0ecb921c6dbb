// Folds on peers, broadcasts and large values, through the C++ driver.
#include "tests/e2e/grid/grid_app.hpp"
#include "tests/e2e/grid/workload.hpp"
#include "tests/support/sizes.hpp"

namespace warmgrid::test {
namespace {
namespace fs = std::filesystem;

using testing::HasSubstr;
using Floats = std::vector<float>;

Floats gradient_in_tree_order(const Workload& work, const Floats& weights) {
  const std::size_t step = work.values.size() / work.data.shards();
  return in_tree_order(0, work.data.shards(), sum,
                       [&](std::uint32_t shard) { return scaled(weights, work.values[shard * step]); });
}

std::size_t results_of(Round round) {
  std::size_t count = 0;
  while (round.next()) ++count;
  return count;
}

TEST(Values, PeersFoldTheirOwnResultsInTheOneOrder) {
  const LocalGrid grid({"--peers", "2", "--cpus", "2"});
  const Workload work(grid.connect(), {.shards = 37});
  const Operation scale = work.app.op("scale");
  for (const std::size_t size : {0, 3, 100'000}) {
    const Floats weights = seeded_floats(size, 2);
    const Floats expected = gradient_in_tree_order(work, weights);
    EXPECT_TRUE(work.data.reduce<Floats>(scale, weights, sum) == expected);
    EXPECT_TRUE(work.data.reduce<Floats>(scale.exact(), weights, sum, {.check = 1}) == expected);
    EXPECT_TRUE(work.data.reduce<Floats>(scale, weights, sum, {.shards = up_to(37)}) == expected);
  }
  EXPECT_LT(results_of(work.data.start(scale, encode(Floats{1}), {.fold = "sum:float32"})), 12);
  EXPECT_EQ(results_of(work.data.start(scale, encode(Floats{1}), {.fold = "one that the app lacks"})), 37);
  EXPECT_EQ(work.data.reduce<std::uint64_t>(work.app.op("first_row"), Nothing{}, maximum), 36 * 4096);
  EXPECT_EQ(work.data.reduce<std::uint64_t>(work.app.op("first_row"), Nothing{}, minimum, {.shards = {5, 9}}),
            5 * 4096);

  const Operation echo = work.app.op("echo");
  EXPECT_EQ(work.data.reduce<std::string>(echo, std::string(), bracket),
            in_tree_order(0, 37, bracket, [](std::uint32_t shard) { return std::to_string(shard); }));
  EXPECT_LT(results_of(work.data.start(echo, "", {.fold = bracket.name})), 12);
  EXPECT_THROW(work.data.reduce<std::vector<std::uint8_t>>(echo, std::string(), sum), std::length_error);
  EXPECT_EQ(thrown_by<TaskError>([&] {
              work.data.reduce<std::uint32_t>(work.app.op("throw_on"), 21U, sum);
            }).shard(),
            21);
  EXPECT_EQ(thrown_by<TaskError>([&] {
              work.data.reduce<std::uint32_t>(work.app.op("crash_on"), 22U, sum);
            }).shard(),
            22);
}

TEST(Values, AFoldKeepsItsBitsWhilePeersAndWorkersAreKilled) {
  const LocalGrid grid({"--peers", "4", "--cpus", "1"});
  const Workload work(grid.connect(), {.shards = 45, .replicas = 3});
  const Floats weights = seeded_floats(50'000, 3);
  const Floats expected = gradient_in_tree_order(work, weights);
  const Broadcast shared = work.grid.broadcast(weights);
  for (int victim = 1; victim <= 3; ++victim) {
    std::vector<Future<Floats>> rounds;
    rounds.reserve(30);
    for (int i = 0; i < 30; ++i)
      rounds.push_back(work.data.reduce_async<Floats>(work.app.op("scale_broadcast"), Nothing{}, sum,
                                                      {.broadcasts = {shared}}));
    ASSERT_TRUE(rounds.front().get() == expected);
    kill_now(victim == 1 ? grid.peer(victim).workers.at(0) : grid.peer(victim).pid);
    for (Future<Floats>& round : rounds | std::views::drop(1)) ASSERT_TRUE(round.get() == expected);
  }
}

TEST(Values, ABroadcastIsSentAndDecodedOnce) {
  const LocalGrid grid({"--peers", "2", "--cpus", "1"});
  const Workload work(grid.connect());
  const Operation where = work.app.op("address_of_broadcast");
  const std::uint64_t before = grid.status().bytes_sent;
  const RoundOptions options{.broadcasts = {work.grid.broadcast(Floats(1'000'000))}};
  std::set<std::uint64_t> addresses;
  for (int i = 0; i < 10; ++i)
    std::ranges::copy(work.data.map<std::uint64_t>(where, Nothing{}, options),
                      std::inserter(addresses, addresses.end()));
  EXPECT_LE(addresses.size(), 2);
  const std::uint64_t app_bytes = fs::file_size(built("tests/bin/grid_app"));
  EXPECT_LT(grid.status().bytes_sent - before, 2 * app_bytes + 11'000'000);
  EXPECT_THAT(thrown_by([&] { work.data.map<std::uint64_t>(where); }).what(),
              HasSubstr("too few broadcast values"));
}

// As the kernel has counted it since the process started.
std::uint64_t peak_memory_of(pid_t process) {
  const std::string status = read_file(fmt::format("/proc/{}/status", process), MiB);
  return std::stoull(status.substr(status.find("VmHWM:") + 6)) * KiB;
}

TEST(Values, AFoldInTheDriverNeedsNoDiskAndLittleMemory) {
  const LocalGrid grid({"--peers", "2", "--cpus", "2"});
  const Workload work(grid.connect(), {.shards = 200});
  const Floats weights = seeded_floats(10 * MiB / sizeof(float), 5);
  const auto add_ends = [](Floats total, const Floats& next) {
    total.back() += next.back();
    return total;
  };
  float expected = 0;
  for (std::size_t shard = 0; shard < 200; ++shard) expected += weights.back() * work.values[shard * 4096];
  EXPECT_EQ(work.data.reduce<Floats>(work.app.op("scale"), weights, add_ends).back(), expected);

  // Peers that are so slow get backup tasks, whose results need room too.
  if (is_sanitized) return;
  const GridStatus status = grid.status();
  for (const fs::directory_entry& open :
       fs::directory_iterator(fmt::format("/proc/{}/fd", status.coordinator))) {
    std::error_code closed;
    EXPECT_THAT(fs::read_symlink(open, closed).string(), testing::Not(HasSubstr("/values-")));
  }
  for (const pid_t process :
       {status.coordinator, status.peers[0].pid, status.peers[1].pid, status.peers[0].workers.at(0)})
    EXPECT_LT(peak_memory_of(process), 256 * MiB) << process;
  EXPECT_LT(peak_memory_of(::getpid()), 256 * MiB);
}

TEST(Values, RoundsThatAreTakenInStepOrOnlyPeekedAtDoNotWaitForEachOther) {
  const LocalGrid grid({"--peers", "2", "--cpus", "1"});
  const Grid driver = grid.connect();
  const Dataset data = driver.put("d", seeded_floats(8200, 1), 1, {.shard_size = sizeof(float)});
  const Operation scale = driver.deploy(built("tests/bin/grid_app")).op("scale");
  Round first = data.start(scale, encode(Floats(20'000)));
  ASSERT_TRUE(first.next());
  EXPECT_TRUE(data.start(scale, encode(Floats(1)), {.shards = {0}}).wait_for(20s));
  EXPECT_LT(first.answered(), first.tasks());
  EXPECT_TRUE(first.wait_for(25s));
}

TEST(Values, NoneIsAFileAtTheCoordinatorAndThosePastItsMemoryStillArrive) {
  const LocalGrid grid({"--peers", "2", "--cpus", "1"});
  const Workload work(grid.connect(), {.shards = 20});
  const Floats weights = seeded_floats(2'500'000, 4);
  auto all = work.data.map_async<Floats>(work.app.op("scale"), weights);
  ASSERT_TRUE(all.wait_for(120s));
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(grid.home() / "grid/coordinator/blobs"))
    EXPECT_TRUE(entry.is_directory() || entry.file_size() < 10'000'000) << entry.path();
  const std::vector<Floats> results = all.get();
  for (std::size_t shard = 0; shard < 20; ++shard)
    EXPECT_TRUE(results[shard] == scaled(weights, work.values[shard * 4096]));
}

}  // namespace
}  // namespace warmgrid::test
