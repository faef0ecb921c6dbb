// Runs one command to its end, feeding it input and collecting what it writes.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace warmgrid::exec {

struct Command {
  std::vector<std::string> arguments;
  std::vector<std::string> environment;
  std::string_view input;
};

struct Ending {
  int wait_status = 0;
  std::string out;
  std::string err_tail;
};

// Throws if the command cannot start or writes more than a result can hold. However this ends, the
// command's whole process group has been killed. SIGPIPE must be ignored.
Ending run_command(const Command& command, const std::function<bool()>& cancelled);

}  // namespace warmgrid::exec
