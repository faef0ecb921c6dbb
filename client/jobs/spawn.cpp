#include "client/jobs/spawn.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include <sstream>
#include "protocol/errors.hpp"
#include "protocol/limits.hpp"
#include "protocol/process.hpp"
#include "protocol/text.hpp"

namespace warmgrid::jobs {

// It may run after a fork of several threads. glibc keeps malloc usable there, and no thread sets variables.
void become(const Command& command) {
  constexpr int above_given = 64;
  std::map<int, int> raised;
  for (const auto& [theirs, ours] : command.descriptors)
    raised[theirs] = ::fcntl(ours, F_DUPFD_CLOEXEC, above_given);
  for (const auto& [theirs, ours] : raised) ::dup2(ours, theirs);
  for (const std::string& variable : command.variables) {
    const std::size_t equals = variable.find('=');
    if (equals == std::string::npos)
      ::unsetenv(variable.c_str());
    else
      ::setenv(variable.substr(0, equals).c_str(), variable.c_str() + equals + 1, 1);
  }
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGINT, SIGTERM, SIGHUP}) std::signal(signal, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);

  std::vector<char*> words(command.words.size() + 1);
  std::ranges::transform(command.words, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  const std::string& program = command.program.empty() ? command.words.at(0) : command.program;
  const bool entered = command.folder.empty() || ::chdir(command.folder.c_str()) == 0;
  if (entered) ::execvp(program.c_str(), words.data());
  const int error = errno;
  const std::string text =
      fmt::format("warmgrid: cannot {} {}: {}\n", entered ? "run" : "enter",
                  printable(entered ? program : command.folder), std::generic_category().message(error));
  [[maybe_unused]] const ssize_t ignored = ::write(STDERR_FILENO, text.data(), text.size());
  ::_exit(error == ENOENT ? 127 : 126);
}

Spawned::Spawned(const Command& command) : leads_group_(command.leads_group) {
  // So that no handler of ours runs in the child.
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t parent = ::getpid();
  pid_ = ::fork();
  if (pid_ == 0) {
    if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(1);
    if (leads_group_) ::setpgid(0, 0);
    become(command);
  }
  const int error = errno;
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = error;
  if (pid_ < 0) fail_errno("cannot start a process");
  if (leads_group_) ::setpgid(pid_, pid_);
  exit_ = open_process(pid_);
}

Spawned::~Spawned() {
  if (pid_ <= 0) return;
  signal(SIGKILL);
  wait();
}

void Spawned::signal(int number, bool whole_group) const {
  if (pid_ > 0) ::kill(leads_group_ && whole_group ? -pid_ : pid_, number);
}

int Spawned::wait() {
  int status = 0;
  while (::waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

std::pair<Fd, Fd> open_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("cannot create a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::pair<Fd, Fd> open_socket_pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_errno("cannot create a socket");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::string output_of(Command command) {
  auto [ours, theirs] = open_pipe();
  command.descriptors[STDOUT_FILENO] = theirs.get();
  const Spawned child(command);
  theirs = {};
  std::string text;
  std::array<char, 4096> chunk{};
  for (ssize_t size = 1; text.size() < MiB && (size > 0 || (size < 0 && errno == EINTR));) {
    size = ::read(ours.get(), chunk.data(), chunk.size());
    text.append(chunk.data(), std::max<ssize_t>(size, 0));
  }
  return text;
}

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const auto runs = [](const std::filesystem::path& path) {
    std::error_code unknown;
    return std::filesystem::is_regular_file(path, unknown) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runs(name) ? std::optional(name) : std::nullopt;
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (auto file = std::filesystem::path(folder) / name; runs(file)) return file;
  }
  return std::nullopt;
}

}  // namespace warmgrid::jobs
