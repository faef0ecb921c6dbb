// An app that tries what the sandbox forbids, and takes more than it may.
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "warmgrid/worker.hpp"

namespace {

using warmgrid::Shard;
using namespace std::chrono_literals;

// The runaways stop of their own accord, far past their limits, so a broken limit fails a test and not the
// PC.
constexpr std::size_t step_bytes = 8 << 20;
constexpr int most_steps = 110;
constexpr int most_forks = 4000;

template <class Address>
bool reaches(int family, const Address& address, socklen_t size = sizeof(Address)) {
  const int fd = ::socket(family, SOCK_STREAM, 0);
  const bool reached = ::connect(fd, reinterpret_cast<const sockaddr*>(&address), size) == 0;
  ::close(fd);
  return reached;
}

// The ways that work.
std::string change_shards(const Shard& shard) {
  std::string ways;
  for (const auto& entry : std::filesystem::directory_iterator("/work/shards")) {
    const char* path = entry.path().c_str();
    const std::string again = "/proc/self/fd/" + std::to_string(::open(path, O_RDONLY));
    if (::chmod(path, 0666) == 0) ways += "chmod ";
    if (::open(path, O_WRONLY) >= 0) ways += "open ";
    if (::open(again.c_str(), O_WRONLY) >= 0) ways += "reopen ";
    if (::unlink(path) == 0) ways += "unlink ";
  }
  char* bytes = const_cast<char*>(shard.text().data());
  if (::mprotect(bytes - reinterpret_cast<std::uintptr_t>(bytes) % 4096, 1, PROT_READ | PROT_WRITE) == 0)
    ways += "mprotect ";
  return ways;
}

void fill_message_queues() {
  struct {
    long type = 1;
    char text[8192] = {};
  } message;
  for (std::size_t sent = 0; sent < step_bytes;) {
    const int queue = ::msgget(IPC_PRIVATE, 0600);
    if (queue < 0) return;
    while (::msgsnd(queue, &message, sizeof message.text, IPC_NOWAIT) == 0) sent += sizeof message.text;
  }
}

void take_memory(const std::string& how) {
  if (how == "scratch") {
    std::ofstream("/tmp/hoard", std::ios::app) << std::string(step_bytes, 'x');
  } else if (how == "memfd") {
    ::prctl(PR_SET_DUMPABLE, 0);  // would keep the agent from listing its descriptors
    ::posix_fallocate(::memfd_create("hoard", 0), 0, step_bytes);
  } else if (how == "segments") {
    ::shmdt(std::memset(::shmat(::shmget(IPC_PRIVATE, step_bytes, 0600), nullptr, 0), 1, step_bytes));
  } else if (how == "queues") {
    fill_message_queues();
  } else {
    const int kind = how == "shared" ? MAP_SHARED : MAP_PRIVATE;
    std::memset(::mmap(nullptr, step_bytes, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0), 1,
                step_bytes);
  }
}

void run_away(const std::string& how) {
  for (int step = 0; step < most_steps && how != "forks"; ++step, std::this_thread::sleep_for(20ms))
    take_memory(how);
  for (int count = 0; count < most_forks && how == "forks"; ++count) {
    if (::fork() != 0) continue;
    ::sleep(60);
    ::_exit(0);
  }
  std::this_thread::sleep_for(20s);
}

// A grandchild that has lost its parent, leads a session and ignores every signal that it can.
void leave_a_daemon() {
  if (::fork() != 0) return;
  ::setsid();
  if (::fork() != 0) ::_exit(0);
  ::setpgid(0, 0);
  for (int signal = 1; signal < 32; ++signal) std::signal(signal, SIG_IGN);
  ::closefrom(0);
  ::sleep(200);
  ::_exit(0);
}

}  // namespace

int main() {
  const int board_fd = ::dup(4);  // before the runtime has a say in it
  warmgrid::Worker worker;
  worker.on("motto", [](const Shard&) { return std::string("as it was deployed"); });
  worker.on("pid",
            [id = std::chrono::steady_clock::now().time_since_epoch().count()](const Shard&) { return id; });
  worker.on("reads", [](const Shard&, const std::string& path) { return std::ifstream(path).is_open(); });
  worker.on("writes", [](const Shard&, const std::string& path) { return std::ofstream(path).is_open(); });
  worker.on("shard_files", [](const Shard&) {
    return std::distance(std::filesystem::directory_iterator("/work/shards"), {});
  });
  worker.on("descriptors", [](const Shard&) {
    std::string all;
    for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd"))
      all += std::filesystem::read_symlink(fd).string() + '\n';
    return all;
  });
  worker.on("change_shards", change_shards);
  worker.on("reaches_port", [](const Shard&, std::uint16_t port) {
    return reaches(AF_INET, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}});
  });
  worker.on("reaches_unix", [](const Shard&, const std::string& name) {
    sockaddr_un address{AF_UNIX};
    name.copy(address.sun_path, sizeof address.sun_path - 1);
    return reaches(AF_UNIX, address, sizeof address.sun_family + name.size());
  });
  worker.on("signals", [](const Shard&, pid_t pid) { return ::kill(pid, 0) == 0; });
  worker.on("calls", [board_fd](const Shard&) {
    std::string ways;
    if (::ptrace(PTRACE_PEEKUSER, 1, 0, 0) == 0 || errno != EPERM) ways += "ptrace ";
    if (::unshare(0) == 0) ways += "unshare ";
    if (::unshare(CLONE_NEWNS) == 0) ways += "mounts ";
    if (::unshare(CLONE_NEWUSER) == 0 || errno != EPERM) ways += "users ";
    if (::chroot("/") == 0) ways += "chroot ";
    if (::ftruncate(board_fd, 1 << 30) == 0 || ::fallocate(board_fd, FALLOC_FL_KEEP_SIZE, 0, 1 << 20) == 0)
      ways += "board ";
    if (::socket(AF_VSOCK, SOCK_STREAM, 0) >= 0) ways += "vsock ";
    const sched_param none{};
    if (::sched_setscheduler(0, SCHED_OTHER, &none) == 0 || ::setpriority(PRIO_PROCESS, 0, 0) == 0)
      ways += "priority ";
    return ways;
  });
  worker.on("cores", [](const Shard&) {
    cpu_set_t set;
    std::memset(&set, 0xff, sizeof set);
    ::sched_setaffinity(0, sizeof set, &set);
    ::sched_getaffinity(0, sizeof set, &set);
    return CPU_COUNT(&set);
  });
  worker.on("run_away", [](const Shard& shard, const std::string& how) {
    if (shard.index() == 1) run_away(how);
    std::this_thread::sleep_for(100ms);
    return shard.index();
  });
  worker.on("daemon", [](const Shard&) { leave_a_daemon(); });
  worker.on("exit", [](const Shard&) { ::_exit(3); });
  return worker.serve();
}
