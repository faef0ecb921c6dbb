// The app behind `warmgrid exec`: runs the signed command once for each shard, with the shard on stdin.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "warmgrid/worker.hpp"
#include "worker/apps/exec/command.hpp"
#include "worker/apps/exec/exec.hpp"

namespace warmgrid::exec {
namespace {

std::vector<std::string> unpack_command(std::string_view code) {
  if (code.empty() || code.back() != '\0') throw std::runtime_error("the grant names no command to run");
  std::vector<std::string> arguments;
  while (!code.empty()) code.remove_prefix(arguments.emplace_back(code.data()).size() + 1);
  return arguments;
}

std::vector<std::string> environment_for(const Shard& shard) {
  std::vector<std::string> environment{"WARMGRID_SHARD=" + std::to_string(shard.index()),
                                       "WARMGRID_FIRST_ROW=" + std::to_string(shard.first_row()),
                                       "WARMGRID_ROWS=" + std::to_string(shard.rows())};
  // The kernel takes no longer variable.
  if (!shard.header().empty() && shard.header().size() < 100'000)
    environment.push_back("WARMGRID_HEADER=" + std::string(shard.header()));
  const std::ptrdiff_t own = std::ssize(environment);
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const std::string_view entry = *inherited;
    const auto same_name = [&](std::string_view other) {
      return entry.starts_with(other.substr(0, other.find('=') + 1));
    };
    if (std::none_of(environment.begin(), environment.begin() + own, same_name))
      environment.emplace_back(entry);
  }
  return environment;
}

std::string describe(int wait_status) {
  if (WIFEXITED(wait_status)) return "exited with status " + std::to_string(WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  const char* const name = sigabbrev_np(signal);
  return "was killed by " +
         (name != nullptr ? "SIG" + std::string(name) : "signal " + std::to_string(signal));
}

Output run(const Shard& shard) {
  const Command command{unpack_command(shard.code()), environment_for(shard), shard.text()};
  Ending ending = run_command(command, [&] { return shard.cancelled(); });
  if (WIFEXITED(ending.wait_status)) {
    const int status = WEXITSTATUS(ending.wait_status);
    // A silent 1 is how grep says that it found nothing.
    if (status == 0 || (status == 1 && ending.err_tail.empty())) {
      return {status, std::move(ending.out), std::move(ending.err_tail)};
    }
  }
  std::string& tail = ending.err_tail;
  std::erase(tail, '\0');  // it would end the message
  while (tail.ends_with('\n')) tail.pop_back();
  throw std::runtime_error('"' + command.arguments[0] + "\" " + describe(ending.wait_status) +
                           (tail.empty() ? "" : '\n' + tail));
}

}  // namespace
}  // namespace warmgrid::exec

int main() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // if it came ignored, exit statuses would be lost
  warmgrid::Worker worker;
  worker.on("run", warmgrid::exec::run);
  return worker.serve();
}
