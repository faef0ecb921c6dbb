#include "peer/sandbox/supervisor.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>
#include <thread>

#include "peer/platform/machine.hpp"
#include "peer/platform/process_facts.hpp"

namespace warmgrid::peer {
namespace {

constexpr int command_position = 6;

// Linux shares the processor between sessions first, and minds priorities only within one. It lets a
// session's weight be set once in 100 ms, across the whole system.
void lower_session() {
  for (int tries = 0; tries < 100 && !tell_kernel("/proc/self/autogroup", "19") && errno == EAGAIN; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
  }
}

void yield_to_owner() {
  constexpr int idle_io = 3 << 13;
  const sched_param none{};
  const rlimit zero{};
  lower_session();
  ::setpriority(PRIO_PROCESS, 0, 19);
  ::sched_setscheduler(0, SCHED_IDLE, &none);
  ::syscall(SYS_ioprio_set, 1, 0, idle_io);
  ::setrlimit(RLIMIT_NICE, &zero);
  ::setrlimit(RLIMIT_RTPRIO, &zero);
}

// The agent may move the worker later.
void keep_to_cores(const std::string& numbers) {
  std::vector<int> cores;
  std::istringstream words(numbers);
  for (int core = 0; words >> core;) cores.push_back(core);
  if (cores.empty()) return;
  const cpu_set_t set = first_cores(cores, cores.size());
  ::sched_setaffinity(0, sizeof set, &set);
}

[[noreturn]] void become_worker(char** argv) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::setsid();
  if (const std::filesystem::path cgroup = argv[4]; !cgroup.empty())
    tell_kernel(cgroup / "cgroup.procs", "0");
  tell_kernel("/proc/self/oom_score_adj", "1000");
  const rlimit no_core{};
  ::setrlimit(RLIMIT_CORE, &no_core);
  keep_to_cores(argv[3]);
  if (argv[2] == std::string_view("yielding")) yield_to_owner();
  try {
    if (const OwnNetwork network = OwnNetwork::of(argv[5]); network.is_needed()) network.enter();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    ::_exit(127);
  }
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::execv(argv[command_position], argv + command_position);
  fmt::print(stderr, "cannot run {}: {}\n", argv[command_position], std::generic_category().message(errno));
  ::_exit(127);
}

// Orphans become our children, so there is none left when there is nothing to wait for.
void end_descendants(const sigset_t& wakers) {
  const timespec moment{.tv_nsec = 5'000'000};
  // They are mostly on their way out, and /proc is slow to read.
  for (bool first = true;; first = false) {
    pid_t ended = 1;
    while (ended > 0) ended = ::waitpid(-1, nullptr, WNOHANG);
    if (ended < 0) return;
    if (!first) {
      for (const pid_t pid : descendants_of(::getpid(), processes_in("/proc"))) ::kill(pid, SIGKILL);
    }
    ::sigtimedwait(&wakers, nullptr, &moment);
  }
}

}  // namespace

std::vector<std::string> SupervisorOrders::words() const {
  std::vector<std::string> all{std::string(guard_name),
                               std::to_string(::getpid()),
                               yielding ? "yielding" : "normal",
                               fmt::format("{}", fmt::join(cores, " ")),
                               cgroup,
                               network.word()};
  all.insert(all.end(), command.begin(), command.end());
  return all;
}

int run_guard(int argc, char** argv) {
  ::prctl(PR_SET_NAME, std::string(guard_name).c_str());
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (argc <= command_position || ::getppid() != std::stoi(argv[1])) return 1;
  // Only a process of one thread may enter a user namespace, and ThreadSanitizer adds one after fork().
  const pid_t worker = ::_Fork();
  if (worker < 0) {
    fmt::print(stderr, "cannot start a process: {}\n", std::generic_category().message(errno));
    return 1;
  }
  if (worker == 0) become_worker(argv);
  ::closefrom(STDERR_FILENO + 1);

  sigset_t wakers;
  ::sigemptyset(&wakers);
  ::sigaddset(&wakers, SIGTERM);
  ::sigaddset(&wakers, SIGCHLD);
  // The worker is left unreaped meanwhile, so that its number still names its process group.
  siginfo_t child{};
  while (child.si_pid != worker && ::sigwaitinfo(&wakers, nullptr) != SIGTERM) {
    do {
      if (child.si_pid != 0) ::waitpid(std::exchange(child.si_pid, 0), nullptr, 0);
      ::waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT);
    } while (child.si_pid != 0 && child.si_pid != worker);
  }
  ::kill(-worker, SIGKILL);
  end_descendants(wakers);
  if (child.si_pid != worker) return 128 + SIGKILL;
  return child.si_code == CLD_EXITED ? child.si_status : 128 + child.si_status;
}

}  // namespace warmgrid::peer
