// A grid in network namespaces of the test's own. The coordinator and the command run on a hub with a bridge.
#pragma once

#include <deque>

#include "protocol/messages/limits.hpp"
#include "tests/e2e/grid/host.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::test {

class HubGrid : public testing::Test {
 protected:
  // It looks public, and no packet leaves the namespaces.
  static std::string address_of(int number) { return fmt::format("45.77.0.{}", number); }

  // It makes the peers' keys. The test may be skipped afterwards.
  void start_hub(int peers) {
    if (!hub_.came_up()) GTEST_SKIP() << "namespaces are forbidden here";
    const Finished probe = hub_.shell(fmt::format(
        "ip link set lo up; ip link add lan up type bridge; ip addr add {}/24 dev lan; nft add table inet t",
        address_of(100)));
    if (probe.status != 0) GTEST_SKIP() << "bridges or nftables cannot be had here: " << probe.err;
    grid_.up({"--peers", std::to_string(peers)});
    grid_.ok({"down"});
    daemons_.emplace_back(hub_.inside({built("bin/warmgrid-coordinator"), "--dir",
                                       grid_.folder("coordinator"), "--listen", address_of(100) + ":7700",
                                       "--heartbeat", "500ms", "--grace", "1h", "--settling", "1s"}));
    ASSERT_TRUE(eventually([&] { return daemons_.front().err().find("listening") != std::string::npos; }));
  }

  // As its eth0, and the hub's pNUMBER.
  void plug_in(const Host& host, int number) const {
    ASSERT_TRUE(host.came_up());
    hub_.must(
        fmt::format("ip link add p{} master lan up type veth peer name eth0 netns {}", number, host.pid()));
    host.must(fmt::format("ip addr add {}/24 dev eth0; ip link set eth0 up", address_of(number)));
  }

  void start_peer(int number, Words flags = {}) {
    flags.insert(flags.begin(),
                 {built("bin/warmgrid-peer"), "run", "--dir", grid_.folder(fmt::format("peer-{}", number)),
                  "--coordinator", address_of(100) + ":7700", "--allow-unsandboxed", "--dedicated"});
    daemons_.emplace_back(hosts_[number - 1].inside(flags));
  }

  [[nodiscard]] std::unique_ptr<Process> command(Words words) const {
    words.insert(words.begin(), built("bin/warmgrid"));
    return std::make_unique<Process>(
        hub_.inside(words), Words{"--unset=WARMGRID_COORDINATOR", "WARMGRID_HOME=" + grid_.home().string()});
  }
  [[nodiscard]] int peers_in(const std::string& state) const {
    const std::string table = command({"status"})->wait().out;
    int count = 0;
    for (std::size_t at = 0; (at = table.find("  " + state + ' ', at)) != std::string::npos; ++at) ++count;
    return count;
  }
  [[nodiscard]] bool answers() const { return command({"exec", "d", "--", "cat"})->wait().out == content_; }
  Finished put() const {
    return command({"put", "d", grid_.files().write("data", content_), "--format", "records:1024",
                    "--shard-size", "1MiB"})
        ->wait();
  }

  LocalGrid grid_;
  Host hub_;
  std::deque<Host> hosts_;
  std::deque<Process> daemons_;
  std::string content_ = seeded_bytes(12 * MiB, 3);
};

}  // namespace warmgrid::test
