#include "client/jobs/mpirun_options.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "protocol/errors.hpp"
#include "protocol/limits.hpp"
#include "protocol/text.hpp"

namespace warmgrid::jobs {

MpirunFlags read_mpirun_flags(std::span<const std::string> words) {
  // The grid places the ranks, so these are passed over, with this many values.
  const std::map<std::string, int> ignored{{"hostfile", 1},
                                           {"machinefile", 1},
                                           {"f", 1},
                                           {"host", 1},
                                           {"hosts", 1},
                                           {"H", 1},
                                           {"bind-to", 1},
                                           {"map-by", 1},
                                           {"rank-by", 1},
                                           {"mca", 2},
                                           {"launcher", 1},
                                           {"bootstrap", 1},
                                           {"oversubscribe", 0},
                                           {"allow-run-as-root", 0},
                                           {"genvall", 0},
                                           {"envall", 0},
                                           {"use-hwthread-cpus", 0},
                                           {"report-bindings", 0},
                                           {"v", 0},
                                           {"verbose", 0},
                                           {"q", 0}};
  MpirunFlags flags;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-')) {
    const std::string given = *word++;
    if (given == "--") break;
    const std::size_t equals = given.find('=');
    const std::string flag = given.substr(0, equals);
    const std::string name = flag.substr(flag.starts_with("--") ? 2 : 1);
    const auto value = [&]() -> std::string {
      if (equals != std::string::npos) return given.substr(equals + 1);
      if (word == words.end()) fail_input("{} needs a value", printable(flag));
      return *word++;
    };
    if (name == "n" || name == "np" || name == "c" || name == "procs") {
      flags.ranks = whole_number(value(), limits::tasks_per_job, flag);
    } else if (name == "ppn" || name == "npernode" || name == "N") {
      flags.per_node = whole_number(value(), limits::tasks_per_job, flag);
    } else if (name == "x") {
      flags.variables.push_back(value());
    } else if (name == "genv" || name == "env") {
      const std::string variable = value();
      flags.variables.push_back(variable.find('=') != std::string::npos ? variable
                                                                        : variable + '=' + value());
    } else if (name == "h" || name == "help" || name == "resilient") {
      flags.own.push_back({name});
    } else if (std::set<std::string>{"replicas", "log-limit", "data", "queue"}.contains(name)) {
      flags.own.push_back({name, value()});
    } else if (ignored.contains(name)) {
      for (int values = 0; values < ignored.at(name); ++values) value();
    } else {
      fail_input("\"{}\" is not understood here; see `warmgrid mpirun --help`", printable(given));
    }
  }
  flags.command.assign(word, words.end());
  if (std::ranges::count(flags.command, ":") > 0)
    fail_input("several programs, divided by a colon, cannot be run");
  return flags;
}

}  // namespace warmgrid::jobs
