// The commands and flags of `warmgrid`, in groups. Each group holds the values that its flags are read into.
#pragma once

#include "base/os/command_line.hpp"
#include "console/support/commands.hpp"

namespace warmgrid::cli {

struct Invocation {
  std::function<int()> chosen;
  // What the parser never sees: all that follows `mpirun`, or the command of `exec` and `profile`.
  std::vector<std::string> passed_on;
};

class CommandGroup {
 public:
  CommandGroup(CLI::App& program, Invocation& invocation) : program_(program), invocation_(invocation) {}
  CommandGroup(const CommandGroup&) = delete;
  CommandGroup& operator=(const CommandGroup&) = delete;
  virtual ~CommandGroup() = default;

 protected:
  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help,
                std::function<int()> body) {
    return *parent.add_subcommand(name, help)->callback([this, body = std::move(body)] {
      invocation_.chosen = body;
    });
  }
  static void add_dataset_name(CLI::App& command, std::string& name) {
    command.add_option("NAME", name, "The dataset")->required()->type_name("");
  }

  static void add_command(CLI::App& command) {
    command.add_option("COMMAND", "After --: the program and its arguments")
        ->expected(0, -1)
        ->allow_extra_args()
        ->each([](const std::string&) { throw CLI::ValidationError("write -- before the command"); });
  }

  CLI::App& program_;
  Invocation& invocation_;
};

std::unique_ptr<CommandGroup> add_grid_commands(CLI::App& program, Invocation& invocation);
std::unique_ptr<CommandGroup> add_data_commands(CLI::App& program, Invocation& invocation);
std::unique_ptr<CommandGroup> add_job_commands(CLI::App& program, Invocation& invocation);
std::unique_ptr<CommandGroup> add_watch_commands(CLI::App& program, Invocation& invocation);

}  // namespace warmgrid::cli
