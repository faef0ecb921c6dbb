// The commands that a batch script finds first in its PATH.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "client/jobs/mpirun_options.hpp"
#include "client/jobs/runner/step.hpp"
#include "client/jobs/slurm_options.hpp"

namespace warmgrid::jobs {
namespace {

// The name of a library that a program needs is among its first bytes. A script counts by the programs that
// it names.
bool uses_open_mpi(const Words& command, bool in_script = false) {
  return std::ranges::any_of(command, [&](const std::string& word) {
    const auto file = find_program(word);
    std::string start(file ? 4 * MiB : 0, '\0');
    if (file)
      start.resize(std::ifstream(*file, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
    if (!start.starts_with("#!") || in_script)
      return start.starts_with("\177ELF") &&
             start.find(std::string_view("\0libmpi.so.40\0", 14)) != std::string::npos;
    std::istringstream text(start.substr(0, 16 * KiB));
    return uses_open_mpi({std::istream_iterator<std::string>(text), {}}, true);
  });
}

// Steps that use only a part of the job take its slots in turn, so that several at once spread out.
std::size_t first_slot(std::size_t tasks) {
  const Fd turns(
      ::open((meeting_folder() + "/turns").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!turns || ::write(turns.get(), std::string(tasks, '.').data(), tasks) < 0) return 0;
  return ::lseek(turns.get(), 0, SEEK_CUR) - tasks;
}

std::vector<std::uint32_t> place_tasks(const Seat& seat, std::uint32_t tasks, std::uint32_t nodes,
                                       std::uint32_t per_node, const Words& names = {}) {
  std::vector<std::uint32_t> chosen;
  std::vector<std::uint32_t> slots;
  for (std::uint32_t node = 0; node < seat.nodes(); ++node) {
    if (!names.empty() && std::ranges::count(names, node_name(seat.node(node).name())) == 0) continue;
    chosen.push_back(node);
    slots.insert(slots.end(), seat.node(node).tasks(), node);
  }
  if (chosen.empty() || nodes > chosen.size())
    fail_input("it asks for other or more nodes than the job's {}", seat.nodes());
  if (tasks == 0)
    tasks = per_node != 0                         ? per_node * (nodes != 0 ? nodes : chosen.size())
            : nodes != 0 && nodes < chosen.size() ? nodes
                                                  : slots.size();
  const std::size_t first = tasks < slots.size() ? first_slot(tasks) : 0;
  if (per_node != 0 && nodes == 0)
    nodes = std::min<std::size_t>((tasks + per_node - 1) / per_node, chosen.size());
  const std::size_t first_node = std::ranges::find(chosen, slots[first % slots.size()]) - chosen.begin();
  std::vector<std::uint32_t> places(tasks);
  for (std::size_t task = 0; task < tasks; ++task)
    places[task] = nodes != 0 ? chosen[(first_node + task % nodes) % chosen.size()]
                              : slots[(first + task) % slots.size()];
  std::ranges::sort(places);
  return places;
}

// With no sandbox, nodes on one machine have one host name, /tmp and /dev/shm. Open MPI's files would
// collide.
bool may_share_a_machine(const Seat& seat) { return !seat.root.empty() && seat.nodes() > 1; }

// Open MPI knows no PMI-1. Its own launcher starts its daemons through a command of ours.
[[noreturn]] void launch_open_mpi(const Seat& seat, const Step& step) {
  Words hosts;
  for (std::uint32_t node = 0; node < seat.nodes(); ++node) {
    if (const auto slots = std::ranges::count(step.nodes, node); slots > 0)
      hosts.push_back(fmt::format("{}:{}", node_name(seat.node(node).name()), slots));
  }
  Command command{.words = {"/usr/bin/mpirun.openmpi", "--allow-run-as-root", "--bind-to", "none",
                            "--leave-session-attached", "-n", std::to_string(step.nodes.size()), "--host",
                            fmt::format("{}", fmt::join(hosts, ","))},
                  .variables = step.variables,
                  .folder = step.folder};
  const std::map<std::string, std::string> settings{
      {"plm", "rsh"},
      {"ras", "^slurm,tm,gridengine"},
      {"ess", "^slurm,tm"},
      {"plm_rsh_agent", seat.kit + "/bin/warmgrid-rsh"},
      {"plm_rsh_no_tree_spawn", "1"},
      {"if_base_do_not_resolve", "1"},
      {"pml", "ob1"},
      {"btl", may_share_a_machine(seat) ? "self,tcp" : "self,vader,tcp"},
      {"btl_vader_single_copy_mechanism", "none"},
      {"mpi_yield_when_idle", "1"}};
  for (const auto& [name, value] : settings) {
    if (std::getenv(("OMPI_MCA_" + name).c_str()) == nullptr)
      command.words.insert(command.words.end(), {"--mca", name, value});
  }
  command.words.insert(command.words.end(), step.command.begin(), step.command.end());
  become(command);
}

int launch(const Seat& seat, Step step, const std::string& tool, bool asks_for_open_mpi) {
  if (step.command.empty()) fail_input("no command is given to run");
  if (!find_program(step.command[0]) && find_program("./" + step.command[0])) step.command[0].insert(0, "./");
  if (asks_for_open_mpi || uses_open_mpi(step.command)) {
    if (step.label || !(step.output + step.error).empty())
      std::cerr << "srun: warning: --label, --output and --error are ignored for Open MPI\n";
    if (step.only_reader.value_or(0) != 0)
      std::cerr << "srun: warning: Open MPI gives input to rank 0 alone\n";
    if (!step.input.empty())
      ::dup2(open_file(seat.names().expand_slurm(step.input), O_RDONLY).get(), STDIN_FILENO);
    launch_open_mpi(seat, step);
  }
  const char* preloaded = std::getenv("LD_PRELOAD");
  if (seat.nodes() > 1)
    step.variables.push_back(
        fmt::format("LD_PRELOAD={}/mpich-finalize.so {}", seat.kit, preloaded != nullptr ? preloaded : ""));
  return run_step(seat, step, tool);
}

// `input` is empty or "all" for our own input, a task's number, or a file.
void choose_input(Step& step, const std::string& input) {
  step.only_reader.reset();
  if (names_a_task(input))
    step.only_reader = whole_number(input, step.nodes.size() - 1, "--input");
  else if (lower_case(input) != "all")
    step.input = input;
}

int srun(const Seat& seat, Words words) {
  std::map<std::string, std::string> given;
  for (const Flag& flag : take_flags(words, srun_flags))
    given[flag.name == "tasks-per-node" ? "ntasks-per-node" : flag.name] = flag.value;
  const auto number = [&](const std::string& name) -> std::uint32_t {
    return given.contains(name) ? whole_number(given[name].substr(0, given[name].find('-')),
                                               limits::tasks_per_job, "--" + name)
                                : 0;
  };
  Words allowed = split(given["nodelist"], ',');
  for (const pb::Node& node : seat.placing.nodes()) {
    if (given["nodelist"].empty()) allowed.push_back(node_name(node.name()));
  }
  for (const std::string& name : split(given["exclude"], ',')) std::erase(allowed, name);
  if (allowed.empty() || (given["nodelist"] + given["exclude"]).find('[') != std::string::npos)
    fail_input("--nodelist and --exclude take names with commas, and must leave a node");
  for (const char* name : {"output", "error", "input"}) {
    if (lower_case(given[name]) == "none") given[name] = "/dev/null";
  }
  if (lower_case(given["export"]) == "none")
    std::cerr << "srun: warning: --export=NONE is ignored inside a job\n";
  Step step{.command = words,
            .nodes = place_tasks(seat, number("ntasks"), number("nodes"), number("ntasks-per-node"), allowed),
            .label = given.contains("label"),
            .ends_together = given.contains("kill-on-bad-exit") && given["kill-on-bad-exit"] != "0",
            .output = given["output"],
            .error = given["error"],
            .append = given["open-mode"] == "append" || seat.names().run().append()};
  choose_input(step, given["input"]);
  if (given.contains("chdir")) step.folder = std::filesystem::absolute(given["chdir"]);
  if (given.contains("cpus-per-task"))
    step.variables.push_back("SLURM_CPUS_PER_TASK=" + given["cpus-per-task"]);
  std::ranges::copy_if(split(given["export"], ','), std::back_inserter(step.variables),
                       [](const std::string& text) { return text.find('=') != std::string::npos; });
  return launch(seat, step, "srun",
                given["mpi"].starts_with("pmix") && find_program("/usr/bin/mpirun.openmpi"));
}

int mpirun(const Seat& seat, const Words& words, const std::string& tool) {
  const MpirunFlags flags = read_mpirun_flags(words);
  if (!flags.own.empty()) fail_input("--{} cannot be used inside a job", flags.own[0].name);
  Step step{.command = flags.command,
            .nodes = place_tasks(seat, flags.ranks, 0, flags.per_node),
            .ends_together = true};
  std::ranges::copy_if(flags.variables, std::back_inserter(step.variables),
                       [](const std::string& text) { return text.find('=') != std::string::npos; });
  return launch(seat, step, tool, tool.ends_with(".openmpi"));
}

int remote_shell(const Seat& seat, Words words) {
  if (words.size() < 2) fail_input("it needs a node and a command");
  std::string command = fmt::format("{}", fmt::join(words.begin() + 1, words.end(), " "));
  if (may_share_a_machine(seat)) command.insert(0, fmt::format("export TMPDIR=\"${}\"; ", meeting_variable));
  return run_step(seat,
                  {.command = {"/bin/sh", "-c", command},
                   .nodes = place_tasks(seat, 1, 0, 0, {words[0]}),
                   .input = "/dev/null"},
                  "warmgrid-rsh");
}

int save_checkpoint(const Seat& seat) {
  if (seat.placing.node() != 0) fail_input("only the job's first node can save a checkpoint");
  Link link = reach_runner();
  pb::Relay request;
  request.set_save(true);
  link.out.add(packet_to(0, request));
  for (bool saved = false; !saved;) {
    if (!link.in) fail("the job has ended");
    Poller poller;
    poller.add(link.in.get(), POLLIN,
               [&] { link.read([&](SeatNumber, std::string_view) { saved = true; }); });
    poller.wait();
  }
  return 0;
}

int scontrol(const Seat& seat, const Words& words) {
  if (words.size() < 2 || words[0] != "show" || !words[1].starts_with("hostname"))
    fail_input("inside a job, only `scontrol show hostnames` works");
  for (const pb::Node& node : seat.placing.nodes()) std::cout << node_name(node.name()) << '\n';
  return 0;
}

}  // namespace

std::optional<int> run_tool(const std::string& name, Words words) {
  if (name == "runner") return std::nullopt;
  if (name == "module" || name == "ml") {
    if (words.size() > 1 && (words[0] == "load" || words[0] == "add"))
      std::cerr << fmt::format("warmgrid: there are no modules here, so `module {}` does nothing\n",
                               fmt::join(words, " "));
    return 0;
  }
  const Seat seat;
  if (name == "srun") return srun(seat, std::move(words));
  if (name == "scontrol") return scontrol(seat, words);
  if (name == "warmgrid-rsh") return remote_shell(seat, std::move(words));
  if (name == "warmgrid-checkpoint") return save_checkpoint(seat);
  return mpirun(seat, words, name);
}

}  // namespace warmgrid::jobs
