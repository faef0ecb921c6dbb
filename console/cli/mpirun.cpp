// `warmgrid mpirun`, which reads its flags as mpiexec does: with one dash or two, up to the program's name.
#include <charconv>

#include "client/mpi/resilient.hpp"
#include "client/mpi/wire.hpp"
#include "console/cli/commands.hpp"
#include "console/cli/terminal.hpp"

namespace warmgrid::cli {
namespace {

constexpr std::string_view mpirun_help = R"(Run an MPI program on the grid.
Usage: warmgrid mpirun -n N [OPTIONS] PROGRAM [ARGUMENT...]

Options:
  -n,-np N           How many ranks
  --resilient        Survive the loss of peers. Rank 0 runs here; the program must be linked to MPICH
  --replicas N       With --resilient: copies of each rank; with 2, a loss costs no replay (default: 1)
  --log-limit SIZE   With --resilient: the most that the message log holds (default: 16GiB)
  --data NAME        Show this dataset as its original files; may be repeated
  -x NAME[=VALUE]    Pass this variable on, even if it looks like a secret

The current folder goes with the job, and volunteers can read it. Hidden files and those
listed in .warmgridignore stay here.
)";

std::uint32_t whole_number(const std::string& flag, const std::string& text, std::uint32_t most) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || *end != '\0' || number < 1 || number > most)
    fail_input("{}: \"{}\" is not a whole number from 1 to {}", flag, printable(text), most);
  return number;
}

}  // namespace

int mpirun(const std::vector<std::string>& words) {
  mpi::ResilientOptions options{.ranks = 0};
  bool resilient = false;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-')) {
    const std::string given = *word++;
    if (given == "--") break;
    const std::size_t equals = given.find('=');
    const std::string flag = given.substr(0, equals);
    const std::string name = flag.substr(flag.starts_with("--") ? 2 : 1);
    const auto value = [&]() -> std::string {
      if (equals != std::string::npos) return given.substr(equals + 1);
      if (word == words.end()) fail_input("{} needs a value; see `warmgrid mpirun --help`", flag);
      return *word++;
    };
    if (name == "h" || name == "help") return print(mpirun_help), 0;
    if (name == "n" || name == "np") {
      options.ranks = whole_number(flag, value(), mpi::most_ranks);
    } else if (name == "resilient") {
      resilient = true;
    } else if (name == "replicas") {
      options.replicas = whole_number(flag, value(), 4);
    } else if (name == "log-limit") {
      options.log_bytes = parse_size(value());
    } else if (name == "data") {
      options.datasets.push_back(value());
    } else if (name == "x") {
      options.variables.push_back(value());
    } else if (name == "genv" || name == "env") {
      const std::string variable = value();
      options.variables.push_back(variable + '=' + value());
    } else {
      fail_input("\"{}\" is not understood here; see `warmgrid mpirun --help`", printable(given));
    }
  }
  options.command.assign(word, words.end());
  if (options.command.empty()) fail_input("the program is missing; see `warmgrid mpirun --help`");
  if (options.ranks == 0) fail_input("say how many ranks to run, as in -n 4");
  if (!resilient) fail_input("only --resilient is supported");
  return mpi::run_resilient(options);
}

}  // namespace warmgrid::cli
