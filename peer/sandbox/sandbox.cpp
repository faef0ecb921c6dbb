#include "peer/sandbox/sandbox.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "protocol/errors.hpp"
#include "protocol/limits.hpp"
#include "protocol/text.hpp"
#include "worker/wire.hpp"

namespace warmgrid::peer {
namespace {
namespace fs = std::filesystem;

constexpr std::uint64_t scratch_bytes = 1 * GiB;
constexpr int first_free_fd = 10;  // above those that a worker is given

// The worker sees the system's programs, its bundle and its shards, all read-only, and an empty /tmp.
std::vector<std::string> command_for(const Child::Spec& spec) {
  if (!spec.sandboxed) return {spec.app / spec.entry};
  std::vector<std::string> words{"bwrap",         "--unshare-all", "--die-with-parent",
                                 "--new-session", "--cap-drop",    "ALL"};
  const auto add = [&](std::initializer_list<std::string> more) { words.insert(words.end(), more); };
  for (const char* path :
       {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"}) {
    add({"--ro-bind-try", path, path});
  }
  add({"--proc", "/proc", "--dev", "/dev"});
  for (const char* path : {"/tmp", "/dev/shm"})
    add({"--size", std::to_string(scratch_bytes), "--tmpfs", path});
  add({"--ro-bind", spec.app, "/app", "--ro-bind", spec.place, "/work", "--chdir", "/work"});
  // Under root the worker keeps uid 0, to which the kernel's settings would be writable.
  add({"--ro-bind", "/proc/sys", "/proc/sys", "--remount-ro", "/dev", "--remount-ro", "/", "--",
       fs::path("/app") / spec.entry});
  return words;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

Fd checked(int fd, std::string_view what) {
  if (fd < 0) fail_errno("cannot create {}", what);
  return Fd(fd);
}

// So that putting one descriptor in its place cannot overwrite another.
Fd raised(const Fd& fd) { return checked(::fcntl(fd.get(), F_DUPFD_CLOEXEC, first_free_fd), "a descriptor"); }

pid_t spawn(const Child::Spec& spec, const Fd& channel, const Fd& errors, const Fd& board) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  ::posix_spawn_file_actions_adddup2(&actions, errors.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, errors.get(), STDERR_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, channel.get(), wire::channel_fd);
  ::posix_spawn_file_actions_adddup2(&actions, board.get(), wire::board_fd);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, wire::board_fd + 1);
  ::posix_spawn_file_actions_addchdir_np(&actions, spec.place.c_str());

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigfillset(&signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  // The same on every peer, so that a command's output does not depend on where it ran.
  std::vector<std::string> environment{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp", "LANG=C.UTF-8",
                                       "TZ=UTC"};
  std::vector<std::string> words = command_for(spec);
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, words[0].c_str(), &actions, &attributes, pointers_to(words).data(),
                                   pointers_to(environment).data());
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  errno = error;
  if (error != 0) fail_errno("cannot run {}", fs::path(words[0]).filename().string());
  return pid;
}

}  // namespace

Child::Child(const Spec& spec) : sandboxed_(spec.sandboxed) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_errno("cannot create a socket");
  channel_ = Fd(ends[0]);
  const Fd their_channel(ends[1]);
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot create a pipe");
  stderr_ = Fd(ends[0]);
  const Fd their_stderr(ends[1]);
  board_ = checked(::memfd_create("warmgrid-board", MFD_CLOEXEC), "shared memory");
  // The kernel then names the sender of what we read, by the pid that it has outside its sandbox.
  const int on = 1;
  if (::setsockopt(channel_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      ::fcntl(channel_.get(), F_SETFL, O_NONBLOCK) != 0 || ::fcntl(stderr_.get(), F_SETFL, O_NONBLOCK) != 0 ||
      ::ftruncate(board_.get(), sizeof(wire::Board)) != 0) {
    fail_errno("cannot set up a worker's channel");
  }
  pid_ = spawn(spec, raised(their_channel), raised(their_stderr), raised(board_));
  exit_ = Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)));
  if (!exit_) {
    const int error = errno;
    reap();
    errno = error;
    fail_errno("cannot watch a worker");
  }
}

Child::~Child() {
  if (pid_ != 0) reap();
}

void Child::kill() {
  if (pid_ != 0) ::kill(-pid_, SIGKILL);
}

std::string Child::reap() {
  kill();
  int status = 0;
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  // bubblewrap passes a signal on as a shell would.
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : sandboxed_ && code > 128 ? code - 128 : 0;
  const char* name = signal != 0 ? ::sigabbrev_np(signal) : nullptr;
  if (name != nullptr) return fmt::format("was killed by SIG{}", name);
  return fmt::format("exited with status {}", WIFSIGNALED(status) ? 128 + signal : code);
}

std::vector<std::uint64_t> Child::busy_lines() const {
  std::vector<std::uint64_t> busy;
  for (std::size_t line = 0; line < wire::max_threads; ++line) {
    std::uint64_t doing = 0;
    const auto offset = static_cast<off_t>(line * sizeof(wire::Board::Line));
    if (::pread(board_.get(), &doing, sizeof doing, offset) == sizeof doing && doing != 0)
      busy.push_back(doing);
  }
  return busy;
}

std::string sandbox_problem(const fs::path& empty_folder) {
  try {
    Child child({.app = "/usr/bin", .entry = "true", .place = empty_folder});
    pollfd ended{.fd = child.exit_fd(), .events = POLLIN};
    ::poll(&ended, 1, 10'000);
    const std::string how = child.reap();
    if (how == "exited with status 0") return {};
    std::array<char, 512> said{};
    const ssize_t size = ::read(child.stderr_fd(), said.data(), said.size());
    const std::string_view text(said.data(), std::max<ssize_t>(size, 0));
    return text.empty() ? "bwrap " + how : printable(text.substr(0, text.find('\n')));
  } catch (const Error& error) {
    return std::string(error.what()) + "; install the bubblewrap package";
  }
}

}  // namespace warmgrid::peer
