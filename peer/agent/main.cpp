// warmgrid-peer: the agent on a volunteer's PC.
#include "peer/agent/agent.hpp"
#include "protocol/command_line.hpp"
#include "protocol/log.hpp"

int main(int argc, char** argv) {
  using namespace warmgrid;
  peer::AgentOptions options;
  std::string listen = "0.0.0.0:0";
  bool no_listen = false;
  std::string log;

  CLI::App program{"Keeps shards of a warmgrid in memory and runs its tasks on them.", "warmgrid-peer"};
  program.require_subcommand(1);
  CLI::App& run = *program.add_subcommand(
      "run", "Run the peer until SIGTERM, on which it hands its work over and leaves");
  run.add_option("--dir", options.folder, "The folder that holds peer.key and the peer's shards")
      ->required()
      ->type_name("DIR");
  run.add_option("--coordinator", options.coordinator, "HOST:PORT, or the path of a file that holds it")
      ->required()
      ->type_name("WHERE");
  run.add_option("--cpus", options.cpus, "Threads for each worker (default: every core)")
      ->transform(decimal(1, 256));
  add_size_option(run, "--memory", options.memory, "RAM for shards (default: half of it)");
  add_size_option(run, "--disk", options.disk, "Disk for shards (default: half of what is free)");
  run.add_option("--share", options.share,
                 "How many peers run on this PC; divides the default cores and memory")
      ->transform(decimal(1, 256));
  add_duration_option(run, "--scrub", options.scrub,
                      "How often to hash every shard again, to find bits that have rotted (default: 24h)");
  auto* listening = run.add_option("--listen", listen,
                                   "Where other peers may fetch shards (default: any address, a free port)")
                        ->type_name("HOST:PORT");
  run.add_flag("--no-listen", no_listen, "Accept no connections")->excludes(listening);
  run.add_option("--machine", options.machine,
                 "Peers with the same name here get different shards where possible (default: this PC)")
      ->type_name("NAME");
  run.add_flag("--allow-unsandboxed", options.allow_unsandboxed, "Go on if bubblewrap does not work here");
  run.add_option("--log", log, "Log to this file, rotated, instead of stderr")->type_name("FILE");

  return run_program(program, argc, argv, [&] {
    if (!no_listen) options.listen = link::Address::parse(listen);
    const LogScope logging(log);
    peer::run_agent(options);
    return 0;
  });
}
