// The flags of the commands for jobs and queues.
#include "console/commands/batch/commands.hpp"
#include "console/commands/batch/helper.hpp"
#include "console/flags/command_group.hpp"

namespace warmgrid::cli {
namespace {

class JobCommands : public CommandGroup {
 public:
  JobCommands(CLI::App& program, Invocation& invocation) : CommandGroup(program, invocation) {
    add(program_, "mpirun", "Run an MPI program on the grid", [&] { return mpirun(invocation_.passed_on); });
    add_batch_commands();
    add_queue_commands();
  }

 private:
  void add_batch_commands() {
    CLI::App& job = *program_.add_subcommand("job", "Check batch scripts, list jobs and fetch their files")
                         ->require_subcommand(1);
    CLI::App& check = add(job, "check", "Show how a script is read; this runs nothing and needs no grid",
                          [&] { return check_job(name_, json_); });
    check.add_option("FILE", name_, "For Slurm, PBS or LoadLeveler; - is stdin")->required()->type_name("");
    check.add_flag("--json", json_, "Print JSON");
    CLI::App& all = add(job, "ls", "List the open jobs, and why each waits",
                        [&] { return list_batch_jobs(all_, json_); });
    all.add_flag("-a,--all", all_, "The ended ones too");
    all.add_flag("--json", json_, "Print JSON");
    CLI::App& fetch =
        add(job, "fetch", "Bring back the files of ended jobs", [&] { return fetch_jobs(words_, output_); });
    fetch.add_option("ID", words_, "Default: all that are not back yet")->type_name("");
    fetch.add_option("--to", output_, "Copy all of them into this folder instead")->type_name("FOLDER");
    add(job, "path", "Print the folder to add to PATH for sbatch, qsub, llsubmit and the rest",
        print_batch_path);
    CLI::App& helper = *add(job, "helper", "", [&] { return serve_as_helper(output_); }).group("");
    add(job, "command", "", run_command_of_job).group("");
    helper.add_option("--dir", name_);
    helper.add_option("--log", output_);
    for (const BatchCommand& command : batch_commands())
      program_.add_subcommand(command.name, command.purpose)->group("As on a cluster");
  }

  void add_queue_commands() {
    CLI::App& queue =
        *program_.add_subcommand("queue", "Make and list the queues of batch jobs")->require_subcommand(1);
    CLI::App& make = add(queue, "add", "Make a queue, or replace its settings", [&] {
      if (time_limit_) queue_.set_most_seconds(std::chrono::ceil<std::chrono::seconds>(*time_limit_).count());
      queue_.set_most_memory(most_memory_);
      return add_queue(queue_);
    });
    make.add_option("NAME", *queue_.mutable_name(), "Slurm calls it a partition, and LoadLeveler a class")
        ->required()
        ->type_name("");
    add_duration_option(make, "--max-time", time_limit_,
                        "For a job, such as 2h; also the limit of one that names none");
    add_size_option(make, "--max-memory", most_memory_, "That a job may ask for");
    const auto add_count = [&](const char* name, void (pb::Queue::*set)(std::uint32_t), const char* help) {
      make.add_option_function<std::uint32_t>(name, std::bind_front(set, &queue_), help)
          ->transform(decimal(1, 10'000'000))
          ->type_name("N");
    };
    add_count("--max-cpus", &pb::Queue::set_most_cpus, "For a job");
    add_count("--max-running", &pb::Queue::set_most_running, "Jobs at once");
    add_count("--max-per-user", &pb::Queue::set_most_running_per_user, "Jobs of one user at once");
    make.add_option_function<int>(
            "--priority", [this](int priority) { queue_.set_priority(priority); },
            "Higher goes first (default: 0)")
        ->check(CLI::Range(-1000, 1000).description(""))
        ->type_name("N");
    make.add_option("--requires", *queue_.mutable_requirements(),
                    R"(Of its machines, such as 'Memory >= 8192 && Feature == "lab"')")
        ->type_name("EXPRESSION");
    make.add_flag_callback(
        "--default", [this] { queue_.set_is_default(true); }, "For jobs that name no queue");
    add(queue, "ls", "List the queues", [&] {
      return list_queues(json_);
    }).add_flag("--json", json_, "Print JSON");
    add(queue, "rm", "Remove a queue; its jobs go on", [&] { return remove_queue(name_); })
        .add_option("NAME", name_, "The queue")
        ->required()
        ->type_name("");
  }

  std::string name_;
  std::string output_;
  std::vector<std::string> words_;
  pb::Queue queue_;
  std::optional<std::chrono::milliseconds> time_limit_;
  bool all_ = false;
  bool json_ = false;
  std::uint64_t most_memory_ = 0;
};

}  // namespace

std::unique_ptr<CommandGroup> add_job_commands(CLI::App& program, Invocation& invocation) {
  return std::make_unique<JobCommands>(program, invocation);
}

}  // namespace warmgrid::cli
