#include "tests/support/process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "base/errors.hpp"
#include "base/os/process.hpp"

namespace warmgrid::test {
namespace {

std::string content_of(const Fd& file) { return read_file(fmt::format("/proc/self/fd/{}", file.get()), GiB); }

}  // namespace

Process::Process(Words command, const Words& environment)
    : out_(::memfd_create("out", MFD_CLOEXEC)), err_(::memfd_create("err", MFD_CLOEXEC)) {
  // Unlike a file's, a memfd's position has no lock, so processes that print at once would overwrite each
  // other.
  for (const int output : {out_.get(), err_.get()}) ::fcntl(output, F_SETFL, O_APPEND);
  // Through env, a program that is missing gives a status.
  command.insert(command.begin(), "env");
  const Fd nothing = open_file("/dev/null", O_RDONLY);
  command.insert(command.begin() + 1, environment.begin(), environment.end());
  pid_ = start_process(
      {.words = command, .descriptors = {{0, nothing.get()}, {1, out_.get()}, {2, err_.get()}}});
}

Process::~Process() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

Words headless_chromium(const std::filesystem::path& folder, const Words& more) {
  Words words{"chromium",
              "--headless",
              "--disable-gpu",
              "--no-first-run",
              "--disable-background-networking",
              "--disable-component-update",
              "--disable-sync",
              "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
              "--user-data-dir=" + folder.string()};
  if (::geteuid() == 0) words.emplace_back("--no-sandbox");
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

std::string Process::out() const { return content_of(out_); }
std::string Process::err() const { return content_of(err_); }

bool Process::has_ended() const { return pid_ == 0 || !is_running(pid_); }

Finished Process::wait() {
  rusage usage{};
  return {await_exit(std::exchange(pid_, 0), &usage), content_of(out_), err(), usage.ru_maxrss * KiB};
}

std::filesystem::path built(const std::filesystem::path& relative) {
  return WARMGRID_BUILD_DIRECTORY / relative;
}

bool is_running(pid_t pid) {
  // A process that is ending holds its files and locks until its last thread has gone.
  std::error_code error;
  std::size_t threads = 0;
  for (std::filesystem::directory_iterator task(fmt::format("/proc/{}/task", pid), error), end;
       !error && task != end; task.increment(error)) {
    ++threads;
  }
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
  return !line.empty() && (line.at(line.rfind(')') + 2) != 'Z' || threads > 1);
}

std::uint64_t proc_number(pid_t pid, const std::string& file, const std::string& field) {
  std::ifstream lines(fmt::format("/proc/{}/{}", pid, file));
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(field + ':')) return std::stoull(line.substr(field.size() + 1));
  }
  fail("process {} has no {} in its {}", pid, field, file);
}

}  // namespace warmgrid::test
