// warmgrid: the command line of a grid's users.
#include "console/commands/batch/commands.hpp"
#include "console/flags/command_group.hpp"

namespace warmgrid::cli {
namespace {

int run_command_line(int argc, char** argv) {
  const std::string_view command = argc > 1 ? argv[1] : "";
  // These read their own flags.
  if (const auto status = argc > 1 ? run_batch_command(argv[1], {argv + 2, argv + argc}) : std::nullopt)
    return *status;

  CLI::App program{"Keep data in the memory of ordinary PCs, and run many small operations on it.",
                   "warmgrid"};
  program.require_subcommand(0, 1);
  program.footer(
      "WARMGRID_HOME names the folder with your keys and local grid (default: the XDG folders).\n"
      "Exit codes: 0 done, 1 failed, 2 wrong usage or input, 3 a change was made in part, or may have been.");
  Invocation invocation;
  const std::array groups{add_grid_commands(program, invocation), add_data_commands(program, invocation),
                          add_job_commands(program, invocation), add_watch_commands(program, invocation)};
  if (argc == 2 && command == "help") {
    std::cout << program.help();
    return 0;
  }
  if (command == "mpirun") invocation.passed_on.assign(argv + 2, argv + std::exchange(argc, 2));
  // The command of `exec` or `profile` is kept from the parser, which would read "[a,b]" as a list.
  if (command == "exec" || command == "profile") {
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    if (dashes != argv + argc) invocation.passed_on = {dashes + 1, argv + argc};
    argc = static_cast<int>(dashes - argv);
  }
  return run_program(program, argc, argv, [&] {
    if (invocation.chosen) return invocation.chosen();
    std::cerr << program.help();
    return 2;
  });
}

}  // namespace
}  // namespace warmgrid::cli

int main(int argc, char** argv) {
  const auto status =
      warmgrid::cli::run_batch_command(std::filesystem::path(argv[0]).filename(), {argv + 1, argv + argc});
  return status ? *status : warmgrid::cli::run_command_line(argc, argv);
}
