// A grid in three network namespaces: the coordinator, an office of users, and a lab of two peers. Packets
// are held back in this process, since not every kernel has netem.
#pragma once

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>

#include <atomic>
#include <deque>
#include <nlohmann/json.hpp>
#include <thread>

#include "bench/timing.hpp"
#include "tests/e2e/grid/host.hpp"
#include "tests/support/local_grid.hpp"

namespace warmgrid::bench {

struct LineTerms {
  std::chrono::milliseconds delay;  // each way
  double bytes_per_second = 0;      // 0: any
};

class Line {
 public:
  Line(const test::Host& hub, const test::Host& other, int number, const LineTerms& terms)
      : near_(make_device(hub, fmt::format("near{}", number), fmt::format("10.79.{}.1", number))),
        far_(make_device(other, fmt::format("far{}", number), fmt::format("10.79.{}.2", number))),
        out_(carry, near_.get(), far_.get(), terms, &bytes_),
        back_(carry, far_.get(), near_.get(), terms, &bytes_) {
    other.must(fmt::format("ip route add 10.79.0.0/16 dev far{}", number));
  }

  // In both directions.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds longest_queue{500};  // as in a home's router

  // A device in `host`, whose packets this process reads and writes.
  static Fd make_device(const test::Host& host, const std::string& name, const std::string& address) {
    Fd device = open_file("/dev/net/tun", O_RDWR | O_NONBLOCK);
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = IFF_TUN | IFF_NO_PI;
    if (::ioctl(device.get(), TUNSETIFF, &request) != 0) fail_errno("cannot make a TUN device");
    if (test::run(
            {"sh", "-c", fmt::format("PATH=$PATH:/usr/sbin; ip link set {} netns {}", name, host.pid())})
            .status != 0)
      fail("cannot move {}", name);
    host.must(
        fmt::format("ip link set lo up; ip addr add {1}/24 dev {0}; ip link set {0} up", name, address));
    return device;
  }

  static void carry(const std::stop_token& stop, int from, int to, const LineTerms& terms,
                    std::atomic<std::uint64_t>* bytes) {
    using namespace std::chrono_literals;
    std::deque<std::pair<Clock::time_point, std::string>> held;
    std::array<char, 2048> packet{};
    Clock::time_point free_at;
    while (!stop.stop_requested()) {
      const timespec wait{
          0, held.empty() ? 50'000'000 : std::max<long>((held.front().first - Clock::now()) / 1ns, 0)};
      pollfd ready{from, POLLIN};
      ::ppoll(&ready, 1, &wait, nullptr);
      for (ssize_t size = 0; (size = ::read(from, packet.data(), packet.size())) > 0;) {
        free_at = std::max(free_at, Clock::now());
        if (free_at > Clock::now() + longest_queue) continue;
        if (terms.bytes_per_second > 0)
          free_at += 1ns * std::lround(1e9 * static_cast<double>(size) / terms.bytes_per_second);
        *bytes += size;
        held.emplace_back(free_at + terms.delay, std::string(packet.data(), size));
      }
      for (; !held.empty() && held.front().first <= Clock::now(); held.pop_front())
        write_all(to, held.front().second, "a packet");
    }
  }

  std::atomic<std::uint64_t> bytes_ = 0;
  Fd near_;
  Fd far_;
  std::jthread out_;
  std::jthread back_;
};

class WideGrid {
 public:
  WideGrid(const LineTerms& to_office, const LineTerms& to_lab)
      : to_office_(hub_, checked(office_), 1, to_office), to_lab_(hub_, checked(lab_), 2, to_lab) {
    ok(hub_, "home", {"warmgrid", "init", "10.79.1.1"});
    hub_.must("echo 1 >/proc/sys/net/ipv4/ip_forward");
    for (const char* name : {"left", "right"}) start_peer(lab_, name);
  }

  // On a line of its own.
  void add_peer(const std::string& name, const LineTerms& terms) {
    const test::Host& host = checked(homes_.emplace_back(&hub_));
    to_homes_.emplace_back(hub_, host, 2 + static_cast<int>(homes_.size()), terms);
    start_peer(host, name);
  }

  [[nodiscard]] const test::Scratch& files() const { return grid_.files(); }
  [[nodiscard]] std::uint64_t bytes_on(bool office) const { return (office ? to_office_ : to_lab_).bytes(); }
  void add_user(const std::string& name) const {
    ok(office_, name, {"warmgrid", "login", ok(hub_, "home", {"warmgrid", "invite", "user"})});
  }
  [[nodiscard]] std::unique_ptr<test::Process> start_as(const std::string& user,
                                                        const test::Words& words) const {
    return start(office_, user, words);
  }
  std::string ok_as(const std::string& user, const test::Words& words) const {
    return ok(office_, user, words);
  }
  // The median, in milliseconds, over 64 shards.
  [[nodiscard]] double empty_round(const std::string& user) const {
    return nlohmann::json::parse(ok_as(user, {"warmgrid", "bench", "rounds", "--seconds", "3", "--json"}))
        .at("p50_ms");
  }

  // Starts the program again in namespaces of its own, where it may make devices, unless that has been done.
  static void enter_namespaces(int argc, char** argv) {
    if (argc > 1) return;
    ::execlp("unshare", "unshare", "--user", "--map-root-user", "--net", argv[0], "inside", nullptr);
    fail_errno("cannot run unshare");
  }

 private:
  static test::Host& checked(test::Host& host) {
    if (!host.came_up()) fail("namespaces are forbidden here");
    return host;
  }
  [[nodiscard]] std::unique_ptr<test::Process> start(const test::Host& host, const std::string& home,
                                                     test::Words words) const {
    words[0] = test::built("bin") / words[0];
    return std::make_unique<test::Process>(host.inside(words),
                                           test::Words{"WARMGRID_HOME=" + (files() / home).string()});
  }
  std::string ok(const test::Host& host, const std::string& home, const test::Words& words) const {
    const test::Finished done = start(host, home, words)->wait();
    if (done.status != 0) fail("{}", done.err);
    return done.out;
  }

  void start_peer(const test::Host& host, const std::string& name) {
    ok(host, name,
       {"warmgrid-peer", "join", ok(hub_, "home", {"warmgrid", "invite", "peer"}), "--name", name});
    const auto& peer =
        peers_.emplace_back(start(host, name, {"warmgrid-peer", "run", "--dedicated", "--cpus", "1"}));
    if (!test::eventually([&] { return peer->err().find("joined the grid") != std::string::npos; }))
      fail("{}", peer->err());
  }

  test::Host hub_;
  test::Host office_{&checked(hub_)};
  test::Host lab_{&hub_};
  Line to_office_;
  Line to_lab_;
  std::deque<test::Host> homes_;
  std::deque<Line> to_homes_;
  test::LocalGrid grid_;
  std::vector<std::unique_ptr<test::Process>> peers_;
};

}  // namespace warmgrid::bench
