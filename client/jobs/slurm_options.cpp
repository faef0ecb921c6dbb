#include "client/jobs/slurm_options.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "protocol/errors.hpp"
#include "protocol/limits.hpp"
#include "protocol/text.hpp"

namespace warmgrid::jobs {
namespace {

struct Known {
  std::string name;
  char letter = 0;
  bool needs_value = false;
  bool may_have_value = false;
};

std::vector<Known> read_table(std::string_view table) {
  std::vector<Known> all;
  for (const std::string& entry : split(table, ' ')) {
    const std::size_t slash = entry.find('/');
    all.push_back({entry.substr(0, entry.find_first_of("/=?")),
                   slash == std::string::npos ? '\0' : entry[slash + 1], entry.ends_with('='),
                   entry.ends_with('?')});
  }
  return all;
}

const Known& by_name(const std::vector<Known>& table, const std::string& name) {
  std::vector<const Known*> fitting;
  for (const Known& known : table) {
    if (known.name == name) return known;
    if (known.name.starts_with(name)) fitting.push_back(&known);
  }
  if (fitting.empty()) fail_input("unrecognized option '--{}'", printable(name));
  if (fitting.size() > 1)
    fail_input("option '--{}' is ambiguous: it could be --{} or --{}", printable(name), fitting[0]->name,
               fitting[1]->name);
  return *fitting[0];
}

void refuse_long_dashes(const std::string& word) {
  for (const auto& [dash, name] :
       {std::pair("\xE2\x80\x93", "an en dash"), std::pair("\xE2\x80\x94", "an em dash"),
        std::pair("\xE2\x88\x92", "a minus sign")}) {
    if (word.find(dash) > 1) continue;
    const std::string rest =
        word.substr(std::min(word.find_first_not_of(std::string(dash) + '-'), word.size()));
    fail_input("\"{}\" starts with {}; write \"{}{}\"", printable(word), name, rest.size() > 1 ? "--" : "-",
               printable(rest));
  }
}

}  // namespace

#define JOB_FLAGS                                                                                           \
  "account/A= acctg-freq= begin/b= chdir/D= clusters/M= comment= constraint/C= container= contiguous "      \
  "core-spec/S= "                                                                                           \
  "cores-per-socket= cpu-freq= cpus-per-gpu= cpus-per-task/c= deadline= dependency/d= distribution/m= "     \
  "error/e= "                                                                                               \
  "exclude/x= exclusive? export= extra-node-info/B= gpus/G= gpus-per-node= gpus-per-task= gpu-bind= gres= " \
  "gres-flags= "                                                                                            \
  "help/h hint= hold/H input/i= job-name/J= licenses/L= mail-type= mail-user= mem= mem-bind= mem-per-cpu= " \
  "mem-per-gpu= "                                                                                           \
  "mincpus= network= nice? no-kill/k nodelist/w= nodes/N= ntasks/n= ntasks-per-core= ntasks-per-node= "     \
  "ntasks-per-socket= "                                                                                     \
  "open-mode= output/o= overcommit/O oversubscribe/s partition/p= priority= profile= propagate? qos/q= "    \
  "quiet/Q "                                                                                                \
  "reservation= signal= sockets-per-node= spread-job switches= tasks-per-node= threads-per-core= time/t= "  \
  "time-min= "                                                                                              \
  "tmp= verbose/v version/V wckey= data= "

const std::string_view sbatch_flags = JOB_FLAGS
    "array/a= get-user-env? ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue test-only wait/W "
    "wait-all-nodes= workdir= wrap=";
const std::string_view srun_flags = JOB_FLAGS
    "cpu-bind= cpu_bind= exact kill-on-bad-exit/K? label/l mpi= overlap preserve-env/E pty relative/r= "
    "resv-ports? unbuffered/u wait/W= whole";

std::vector<std::string> split(std::string_view text, char divider) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(divider, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::uint64_t whole_number(std::string_view text, std::uint64_t most, std::string_view what) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end() || number > most)
    fail_input("{}: \"{}\" is not a whole number up to {}", what, printable(text), most);
  return number;
}

std::vector<Flag> take_flags(std::vector<std::string>& words, std::string_view table_text, bool anywhere) {
  const std::vector<Known> table = read_table(table_text);
  std::vector<Flag> flags;
  std::vector<std::string> rest;
  auto word = words.begin();
  const auto next_value = [&](const Known& known) {
    if (word == words.end())
      fail_input("option '{}{}' requires an argument", known.name.size() > 1 ? "--" : "-", known.name);
    return *word++;
  };
  while (word != words.end() && (anywhere || rest.empty())) {
    const std::string text = *word++;
    refuse_long_dashes(text);
    if (text == "--") break;
    if (text.size() < 2 || text[0] != '-') {
      rest.push_back(text);
    } else if (text[1] == '-') {
      const std::size_t equals = text.find('=');
      const Known& known = by_name(table, text.substr(2, equals - 2));
      if (equals != std::string::npos && !known.needs_value && !known.may_have_value)
        fail_input("option '--{}' takes no argument", known.name);
      flags.push_back({known.name, equals != std::string::npos ? text.substr(equals + 1)
                                   : known.needs_value         ? next_value(known)
                                                               : ""});
    } else {
      for (std::size_t at = 1; at < text.size(); ++at) {
        const auto known = std::ranges::find(table, text[at], &Known::letter);
        if (known == table.end())
          fail_input("invalid option '-{}' in \"{}\"", printable(text.substr(at, 1)), printable(text));
        flags.push_back({known->name});
        if (!known->needs_value && !known->may_have_value) continue;
        flags.back().value =
            at + 1 == text.size() && known->needs_value ? next_value(*known) : text.substr(at + 1);
        break;
      }
    }
  }
  rest.insert(rest.end(), word, words.end());
  words = std::move(rest);
  return flags;
}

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
