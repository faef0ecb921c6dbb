#include "worker/apps/exec/command.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "warmgrid/huge_pages.hpp"
#include "warmgrid/worker.h"
#include "worker/descriptor.hpp"

namespace warmgrid::exec {
namespace {

using worker::Descriptor;
using worker::throw_errno;

constexpr std::size_t err_tail_bytes = 2048;
constexpr std::size_t read_bytes = 64 << 10;
constexpr std::size_t long_output_bytes = 2 << 20;
constexpr int cancellation_poll_ms = 20;
constexpr int exit_poll_ms = 1;  // where there is no pidfd to wait on

struct Pipe {
  enum class Flow { to_command, from_command };

  explicit Pipe(Flow flow) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot create a pipe");
    if (flow == Flow::to_command) std::swap(ends[0], ends[1]);
    ours = Descriptor(ends[0]);
    theirs = Descriptor(ends[1]);
    fcntl(ours.get(), F_SETFL, O_NONBLOCK);
  }

  Descriptor ours;
  Descriptor theirs;
};

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

bool on_path(const std::string& name) {
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access(folder.append(folder.empty() ? "" : "/").append(name).c_str(), F_OK) == 0) return true;
  }
  return false;
}

// The search also ends in EACCES when it found nothing and could not enter one of the folders.
bool not_found(const std::string& name, int error) {
  return error == ENOENT || (error == EACCES && name.find('/') == std::string::npos && !on_path(name));
}

pid_t spawn(const Command& command, const std::array<int, 3>& streams) {
  const std::vector<char*> arguments = pointers_to(command.arguments);
  const std::vector<char*> environment = pointers_to(command.environment);
  sigset_t all;
  sigset_t none;
  sigfillset(&all);
  sigemptyset(&none);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  for (int fd = 0; fd < 3 && error == 0; ++fd) {
    error = posix_spawn_file_actions_adddup2(&actions, streams[fd], fd);
  }
  pid_t pid = 0;
  if (error == 0) {
    error = posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environment.data());
  }
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);

  if (error == 0) return pid;
  const std::string name = '"' + command.arguments[0] + '"';
  if (not_found(command.arguments[0], error))
    throw std::runtime_error(name + ": command not found on this peer");
  throw std::system_error(error, std::generic_category(), name + " cannot be run on this peer");
}

// The leader is reaped only after the group is killed, so that its number cannot have been reused.
class Group {
 public:
  explicit Group(pid_t leader)
      : leader_(leader), exit_(static_cast<int>(syscall(SYS_pidfd_open, leader, 0))) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group() {
    if (leader_ != 0) end();
  }

  // Readable once the leader has exited. Negative before Linux 5.3.
  [[nodiscard]] int exit_fd() const { return exit_.get(); }

  [[nodiscard]] bool leader_exited() const {
    siginfo_t info{};
    return waitid(P_PID, leader_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  }

  // Returns the leader's wait status.
  int end() {
    kill(-leader_, SIGKILL);
    kill(leader_, SIGKILL);  // it may have moved to another group
    int status = 0;
    while (waitpid(leader_, &status, 0) < 0 && errno == EINTR) {
    }
    leader_ = 0;
    return status;
  }

 private:
  pid_t leader_;
  Descriptor exit_;
};

// Closes the pipe when the input has ended or the command wants no more of it.
void feed(Descriptor& pipe, std::string_view& input) {
  const ssize_t written = write(pipe.get(), input.data(), input.size());
  if (written > 0) input.remove_prefix(written);
  if (written < 0 && errno == EFAULT) throw_errno("cannot read the shard");
  if (input.empty() || (written < 0 && errno != EAGAIN && errno != EINTR)) pipe.close();
}

// Returns how much it read.
std::size_t collect(Descriptor& pipe, std::string& text) {
  std::array<char, read_bytes> buffer;
  const ssize_t got = read(pipe.get(), buffer.data(), buffer.size());
  if (got == 0) pipe.close();
  if (got <= 0) return 0;
  if (text.size() + got > WARMGRID_MAX_RESULT_BYTES) {
    throw std::runtime_error("the command wrote more than the limit of " +
                             std::to_string(WARMGRID_MAX_RESULT_BYTES >> 20) +
                             " MiB for one shard; write less, or use smaller shards");
  }
  // Long output tends to be much longer, and only the pages that are written cost anything.
  if (text.size() + got > std::max(text.capacity(), long_output_bytes))
    detail::reserve_large(text, 8 * text.size());
  text.append(buffer.data(), got);
  return got;
}

// Takes only what is there now, since a process that left the group could go on writing for ever.
void collect_rest(Descriptor& pipe, std::string& text) {
  int left = 0;
  if (!pipe || ioctl(pipe.get(), FIONREAD, &left) != 0) return;
  while (left > 0) {
    const std::size_t got = collect(pipe, text);
    if (got == 0) return;
    left -= static_cast<int>(got);
  }
}

void keep_tail(std::string& text) {
  if (text.size() > err_tail_bytes) text.erase(0, text.size() - err_tail_bytes);
}

}  // namespace

Ending run_command(const Command& command, const std::function<bool()>& cancelled) {
  Pipe in(Pipe::Flow::to_command);
  Pipe out(Pipe::Flow::from_command);
  Pipe err(Pipe::Flow::from_command);
  Group group(spawn(command, {in.theirs.get(), out.theirs.get(), err.theirs.get()}));
  for (Pipe* pipe : {&in, &out, &err}) pipe->theirs.close();

  Ending ending;
  std::string_view input = command.input;
  const bool has_pidfd = group.exit_fd() >= 0;
  // The leader's exit ends the task, not the end of its output, which a background child may hold open.
  for (bool exited = false; !exited && !cancelled();) {
    std::array<pollfd, 4> fds{{{in.ours.get(), POLLOUT},
                               {out.ours.get(), POLLIN},
                               {err.ours.get(), POLLIN},
                               {group.exit_fd(), POLLIN}}};
    const int patience = has_pidfd || out.ours ? cancellation_poll_ms : exit_poll_ms;
    if (poll(fds.data(), fds.size(), patience) < 0 && errno != EINTR)
      throw_errno("cannot wait for the command");
    if (fds[0].revents != 0) feed(in.ours, input);
    if (fds[1].revents != 0) collect(out.ours, ending.out);
    if (fds[2].revents != 0) collect(err.ours, ending.err_tail);
    keep_tail(ending.err_tail);
    exited = has_pidfd ? fds[3].revents != 0 : group.leader_exited();
  }
  ending.wait_status = group.end();
  collect_rest(out.ours, ending.out);
  collect_rest(err.ours, ending.err_tail);
  keep_tail(ending.err_tail);
  return ending;
}

}  // namespace warmgrid::exec
