// The flags of the commands that watch and measure a grid.
#include "console/flags/command_group.hpp"
#include "protocol/messages/limits.hpp"

namespace warmgrid::cli {
namespace {

class WatchCommands : public CommandGroup {
 public:
  WatchCommands(CLI::App& program, Invocation& invocation) : CommandGroup(program, invocation) {
    add_watching();
    add_profile();
    add_bench();
  }

 private:
  void add_watching() {
    CLI::App& page = add(program_, "console", "Serve a web page that shows the grid, and print its address",
                         [&] { return console(console_); });
    page.add_option("--port", console_.port, "On 127.0.0.1 (default: a free one)")
        ->transform(decimal(0, 65535))
        ->type_name("P");
    page.add_option("--token-file", console_.token_file,
                    "Keep the token in this file, so that it lasts (default: a new one each time)")
        ->type_name("FILE");
    add(program_, "top", "Watch the grid in the terminal; q ends it", [&] {
      return top(once_);
    }).add_flag("--once", once_, "Print one screen, as when stdout is no terminal");
    add(program_, "metrics", "Print the grid's figures for Prometheus", metrics);
    add(program_, "doctor", "Check every peer, and say how to mend each fault", [&] {
      return doctor(json_);
    }).add_flag("--json", json_, "Print JSON");
  }

  void add_profile() {
    CLI::App& command =
        add(program_, "profile", "Run a driver, and write a report of where its rounds' time went", [&] {
          profile_.command = invocation_.passed_on;
          return profile(profile_);
        });
    command.footer("Example: warmgrid profile --scale 1,2,4 -- ./my-driver input.txt");
    command.add_option("-o,--output", profile_.output, "The report (default: warmgrid-profile.html)")
        ->type_name("FILE");
    command
        .add_option("--trace", profile_.trace,
                    "The trace for Perfetto (default: the report's name, with .trace.json)")
        ->type_name("FILE");
    command.add_option("--scale", profile_.scale, "Run once on each of these numbers of peers")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->transform(decimal(1, 50'000))
        ->type_name("N,N...");
    add_command(command);
  }

  void add_bench() {
    CLI::App& bench = *program_.add_subcommand("bench", "Measure the grid")->require_subcommand(1);
    CLI::App& rounds =
        add(bench, "rounds", "Time empty rounds, one at a time", [&] { return bench_rounds(bench_); });
    add_duration_option(rounds, "--task-time", bench_.task_time,
                        "Processor time for each task to take (default: none)");
    CLI::App& tasks = add(bench, "tasks", "Count the empty tasks done in a second, with many in flight",
                          [&] { return bench_tasks(bench_); });
    tasks.add_flag("--singly", bench_.singly, "Submit each task by itself, and not in whole rounds");
    CLI::App& search =
        add(bench, "knn", "Time rounds of top-10 queries over a dataset", [&] { return bench_knn(bench_); });
    add_dataset_name(search, bench_.name);
    search.add_option("--queries", bench_.queries, "In each round (default: 1)")
        ->transform(decimal(1, 1000))
        ->type_name("N");
    for (CLI::App* mode : {&rounds, &tasks}) {
      mode->add_option("--shards", bench_.shards, "Of the dataset that it makes (default: 64)")
          ->transform(decimal(1, limits::shards_per_dataset))
          ->type_name("N");
    }
    for (CLI::App* mode : {&rounds, &tasks, &search}) {
      const auto read = [this](const std::string& text) {
        bench_.seconds = std::chrono::duration<double>(parse_duration(text)).count();
      };
      mode->add_option_function<std::string>("--seconds", read,
                                             "How long to measure, after warming up (default: 3)")
          ->type_name("S");
      mode->add_flag("--json", bench_.json, "Print JSON");
    }
    CLI::App& net = add(bench, "net", "Time messages of each size between two peers",
                        [&] { return bench_net(peers_, json_); });
    net.add_option("PEER", peers_, "Two names (default: two that are ready, on different PCs if possible)")
        ->expected(2)
        ->type_name("");
    net.add_flag("--json", json_, "Print JSON");
    CLI::App& hpl = add(bench, "hpl", "Run HPL as a job, on each peer alone and then on all",
                        [&] { return bench_hpl(matrix_size_, json_); });
    hpl.add_option("--size", matrix_size_, "The matrix's order (default: 128 MiB for each rank)")
        ->transform(decimal(128, 10'000'000))
        ->type_name("N");
    hpl.add_flag("--json", json_, "Print JSON");
  }

  BenchArguments bench_;
  ConsoleArguments console_;
  ProfileArguments profile_;
  std::vector<std::string> peers_;
  std::uint32_t matrix_size_ = 0;
  bool once_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<CommandGroup> add_watch_commands(CLI::App& program, Invocation& invocation) {
  return std::make_unique<WatchCommands>(program, invocation);
}

}  // namespace warmgrid::cli
