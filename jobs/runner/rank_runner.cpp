// Runs one copy of a resilient job's rank: it passes the library's packets on, and then hands in the files.
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "jobs/mpi/launch/rank_launch.hpp"
#include "jobs/runner/rank_files.hpp"
#include "protocol/jobs/packet_frame.hpp"

namespace warmgrid::jobs {
namespace {

constexpr pid_t first_rank_pid = 100;

// Packets on their way from one socket to another. Only whole ones go on, so a rank may die at any moment.
struct Passage {
  int from;
  int to;
  std::string unread = {};
  std::string unsent = {};

  [[nodiscard]] pollfd reading() const { return {unsent.size() < MiB ? from : -1, POLLIN, 0}; }
  [[nodiscard]] pollfd writing() const { return {unsent.empty() ? -1 : to, POLLOUT, 0}; }

  // `keeps` says which are not for the other socket. Returns whether it read anything.
  template <class Keeps>
  bool read(Keeps keeps) {
    static std::array<char, 256 * KiB> chunk;
    const ssize_t size = ::recv(from, chunk.data(), chunk.size(), MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) from = -1;
    if (size <= 0) return false;
    unread.append(chunk.data(), size);
    if (!take_frames(unread, [&](const PacketFrame&, std::string_view head, std::string_view body) {
          if (!keeps(head, body)) append_frame(unsent, head, body);
        }))
      fail("the program wrote to descriptor {}, which is warmgrid's", mpi::hub_fd);
    return true;
  }

  void write() {
    if (unsent.empty()) return;
    const ssize_t size = ::send(to, unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size >= 0 || (errno != EAGAIN && errno != EINTR)) unsent.erase(0, size);
  }
};

void tell_hub(std::string_view head, std::string_view body) {
  std::string bytes;
  append_frame(bytes, head, body);
  write_all(job_channel_fd, bytes, "the job's channel");
}

// Each sandbox counts from 1, and programs seed their generators and name their files by the process id.
void make_next_pid(pid_t wanted) {
  for (pid_t last = 0; last + 1 < wanted;) std::thread([&] { last = ::gettid(); }).join();
}

Command rank_command(const JobContext& context, const mpi::Welcome& welcome) {
  const pb::Orders& orders = context.orders;
  const std::string& program = orders.rank().program();
  Command command{
      .words = {orders.rank().arguments().begin(), orders.rank().arguments().end()},
      .program = std::filesystem::exists(context.root + program) ? context.root + program : program,
      // Sums across threads depend on their number.
      .variables = {fmt::format("OMP_NUM_THREADS={}", welcome.cpus), "LD_BIND_NOW=1"},
      .folder = context.root + orders.folder(),
      .leads_group = true};
  command.variables.insert(command.variables.end(), orders.environment().begin(), orders.environment().end());
  if (is_within(program, kit_folder)) command.variables.push_back("LD_LIBRARY_PATH=" + context.kit + "/lib");
  return command;
}

// Returns its status.
int attend(Spawned& rank, Passage& up, Passage& down, bool must_quit) {
  const auto keeps_nothing = [](std::string_view, std::string_view) { return false; };
  while (!must_quit) {
    std::array<pollfd, 5> events{
        {{rank.exit_fd(), POLLIN, 0}, up.reading(), down.reading(), up.writing(), down.writing()}};
    ::poll(events.data(), events.size(), -1);
    if (events[0].revents != 0) break;
    if (events[1].revents != 0) up.read(keeps_nothing);
    if (events[2].revents != 0)
      down.read([&](std::string_view head, std::string_view) {
        return must_quit |= mpi::head_in<mpi::Quit>(head).has_value();
      });
    up.write();
    down.write();
  }
  rank.signal(SIGKILL);
  const int status = rank.wait();
  while (up.read(keeps_nothing)) {
  }
  write_all(job_channel_fd, up.unsent, "the job's channel");
  return status;
}

}  // namespace

int run_rank(const JobContext& context) {
  for (const int fd : {job_channel_fd, job_links_fd}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  cpu_set_t cpus;
  const bool knows_cpus = ::sched_getaffinity(0, sizeof cpus, &cpus) == 0;
  tell_hub(mpi::bytes_of(mpi::Hello{.cpus = knows_cpus ? static_cast<std::uint32_t>(CPU_COUNT(&cpus)) : 1,
                                    .monotonic = mpi::monotonic_nanos()}),
           {});
  const std::string folder = context.root + context.orders.folder();
  Passage down{job_channel_fd, -1};
  std::optional<mpi::RankLaunch> launch;
  bool must_quit = false;
  while (!launch && down.from >= 0) {
    is_readable_within(down.from, std::chrono::hours(1));
    down.read([&](std::string_view head, std::string_view body) {
      must_quit |= mpi::head_in<mpi::Quit>(head).has_value();
      if (const auto welcome = mpi::head_in<mpi::Welcome>(head))
        launch.emplace(*welcome, body,
                       mpi::RankLaunch::Places{context.kit + "/resilient-mpi.so", folder,
                                               context.root + std::string(log_folder)});
      return true;
    });
  }
  if (!launch) return 1;
  mpi::SharedState& state = launch->state();
  // The rank's own files, and other ranks here, need room too.
  state.most_log_bytes = std::stoull(read_file(context.root + std::string(disk_budget_file), KiB)) / 2;
  const RankFiles files(folder, context.root.empty() ? "/tmp" : "");

  // Addresses, which feed hashes and fill padding, are then the same in a rerun.
  ::personality(ADDR_NO_RANDOMIZE);
  if (context.root.empty()) make_next_pid(first_rank_pid + state.welcome.rank);
  const std::unique_ptr<Spawned> rank = launch->start(rank_command(context, state.welcome), job_links_fd);
  Passage up{launch->channel(), job_channel_fd};
  down.to = launch->channel();
  const int status = attend(*rank, up, down, must_quit);
  files.hand_in(state, tell_hub);
  return status;
}

}  // namespace warmgrid::jobs
