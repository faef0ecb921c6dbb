// Relays and trees for large values, among real processes.
#include <csignal>
#include <deque>
#include <numeric>
#include <thread>

#include "base/units.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::test {
namespace {

class Trees : public testing::Test {
 protected:
  static constexpr int peers = 6;

  void SetUp() override {
    local_.up({"--peers", std::to_string(peers)});
    local_.ok({"down"});
    coordinator_.emplace(
        Words{built("bin/warmgrid-coordinator"), "--dir", local_.folder("coordinator"), "--tree-peers", "3"});
    ASSERT_TRUE(eventually([&] { return coordinator_->err().find("listening") != std::string::npos; }));
    for (int number = 1; number <= peers; ++number) {
      peers_.emplace_back(Words{built("bin/warmgrid-peer"), "run", "--dir", folder_of(number),
                                "--coordinator", local_.folder("coordinator") / "address",
                                "--allow-unsandboxed", "--dedicated", "--cpus", "1"});
    }
    ASSERT_TRUE(eventually([&] {
      return std::ranges::count(local_.status().peers, "ready", &GridStatus::Peer::state) == peers;
    }));
    std::iota(factors_.begin(), factors_.end(), 1);
  }
  [[nodiscard]] std::string folder_of(int number) const {
    return local_.folder(fmt::format("peer-{}", number));
  }

  // A new operation's third and fourth rounds take trees, if its values are large.
  void expect_sums(std::size_t floats, int rounds, const std::function<void(int)>& before_round = {}) const {
    const Grid grid = local_.connect();
    const Dataset data = grid.put("d", factors_, 1, {.shard_size = sizeof(float), .replicas = 3});
    const Operation op = grid.deploy(built("tests/bin/grid_app")).op("scale");
    for (int round = 0; round < rounds; ++round) {
      if (before_round) before_round(round);
      const auto weight = static_cast<float>(round);
      ASSERT_EQ(data.reduce<std::vector<float>>(op, std::vector(floats, weight), sum),
                std::vector(floats, weight * std::reduce(factors_.begin(), factors_.end())));
    }
  }

  LocalGrid local_;
  std::optional<Process> coordinator_;
  std::deque<Process> peers_;
  std::vector<float> factors_ = std::vector<float>(21);
};

TEST_F(Trees, LargeValuesGoFromPeerToPeer) {
  constexpr std::size_t floats = 256 * KiB;
  std::vector<std::uint64_t> received;
  expect_sums(floats, 8, [&](int) { received.push_back(local_.status().bytes_received); });
  std::adjacent_difference(received.begin(), received.end(), received.begin());
  EXPECT_GE(received[2], peers * floats * sizeof(float));
  EXPECT_LT(std::min(received[3], received[4]), 3 * floats * sizeof(float));
}

TEST_F(Trees, RoundsThroughRelaysOutliveEachPeersFreeze) {
  expect_sums(4, 20 * peers, [&](int round) {
    const pid_t victim = peers_[round / 20].pid();
    if (round % 20 == 0) std::this_thread::sleep_for(600ms);
    if (round % 20 == 10) ::kill(victim, SIGSTOP);
    if (round % 20 == 15) ::kill(victim, SIGCONT);
  });
}

}  // namespace
}  // namespace warmgrid::test
