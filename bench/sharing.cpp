// One user's small work while another's bulk fills a line of 10 Mbit/s. Each line has 15 ms of delay each
// way.
#include "base/units.hpp"
#include "bench/wide_grid.hpp"

namespace warmgrid::bench {
namespace {

using namespace test;

void measure(const char* whose, const LineTerms& to_office, const LineTerms& to_lab) {
  const WideGrid grid(to_office, to_lab);
  grid.add_user("small");
  grid.add_user("bulk");
  std::uint64_t seed = 0;
  const auto put = [&](const std::string& name, std::size_t bytes, const std::string& shard_size) {
    return Words{"warmgrid",     "put",
                 name,           grid.files().write(name + ".bin", seeded_bytes(bytes, ++seed)),
                 "--format",     "records:8",
                 "--shard-size", shard_size};
  };
  const auto results_of = [](int bytes) {
    return Words{"warmgrid", "exec", "rows", "--", "head", "-c", std::to_string(bytes), "/dev/zero"};
  };
  const auto time_small_put = [&] {
    const Stopwatch watch;
    grid.ok_as("small", put("small", 4096, "4KiB"));
    return watch.milliseconds();
  };
  grid.ok_as("bulk", put("rows", 4096, "8"));
  grid.ok_as("bulk", results_of(1));
  const double round_alone = grid.empty_round("small");
  const double put_alone = time_small_put();
  fmt::print("| {} | none | | {:.0f} ms | | {:.0f} ms |\n", whose, round_alone, put_alone);
  for (const auto& [title, command] : {std::pair("results of 60 kB", results_of(60'000)),
                                       std::pair("results of 4 MB", results_of(4'000'000)),
                                       std::pair("a `put` of 40 MiB", put("large", 40 * MiB, "4MiB"))}) {
    const auto bulk = grid.start_as("bulk", command);
    std::this_thread::sleep_for(2s);
    const bool is_office = to_office.bytes_per_second > 0;
    const std::uint64_t before = grid.bytes_on(is_office);
    const Stopwatch watch;
    const double round = grid.empty_round("small");
    const double megabits =
        static_cast<double>(grid.bytes_on(is_office) - before) * 8e-3 / watch.milliseconds();
    const double small_put = time_small_put();
    if (bulk->has_ended()) fail("the bulk has ended too soon: {}", bulk->err());
    fmt::print("| {} | {} | {:.1f} | {:.0f} ms | {:.2f} | {:.0f} ms |\n", whose, title, megabits, round,
               round / round_alone, small_put);
  }
}

}  // namespace
}  // namespace warmgrid::bench

int main(int argc, char** argv) {
  using namespace warmgrid::bench;
  WideGrid::enter_namespaces(argc, argv);
  constexpr LineTerms fast{std::chrono::milliseconds(15)};
  constexpr LineTerms slow{fast.delay, 10e6 / 8};
  fmt::print(
      "{}\n| the slow line | the other user's bulk | Mbit/s | an empty round | times as long | a `put` of 4 "
      "KiB |\n",
      hardware());
  fmt::print("| --- | --- | --- | --- | --- | --- |\n");
  measure("the peers'", fast, slow);
  measure("the users'", slow, fast);
  return 0;
}
