// warmgrid-peer: the agent on a volunteer's PC.
#include "peer/agent/agent.hpp"
#include "peer/platform/machine.hpp"
#include "protocol/command_line.hpp"
#include "protocol/errors.hpp"
#include "protocol/home.hpp"
#include "protocol/link/enrolment.hpp"
#include "protocol/log.hpp"

int main(int argc, char** argv) {
  using namespace warmgrid;
  peer::AgentOptions options;
  std::string listen = "*:0";
  std::string invitation;
  std::string name = peer::host_name();
  bool no_listen = false;
  std::string log;

  CLI::App program{"Keeps shards of a warmgrid in memory and runs its tasks on them.", "warmgrid-peer"};
  program.require_subcommand(1);
  CLI::App& join = *program.add_subcommand("join", "Make this PC a peer of the grid that invited it");
  join.add_option("INVITATION", invitation,
                  "From `warmgrid invite peer`; - reads it from stdin, out of other users' sight")
      ->required()
      ->type_name("");
  join.add_option("--name", name, "What the grid calls this PC (default: its host name)")->type_name("NAME");
  join.add_option(
          "--dir", options.folder,
          "Where to keep the key and the shards (default: peer/ in WARMGRID_HOME or the XDG data folder)")
      ->type_name("DIR");

  CLI::App& run = *program.add_subcommand(
      "run", "Run the peer until SIGTERM, on which it hands its work over and leaves");
  run.add_option("--dir", options.folder,
                 "The folder that holds peer.key and the peer's shards (default: as for join)")
      ->type_name("DIR");
  run.add_option("--coordinator", options.coordinator,
                 "HOST:PORT, or the path of a file that holds it (default: as invited)")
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
    if (options.folder.empty()) options.folder = Home::find().joined_peer();
    const std::filesystem::path key = options.folder / "peer.key";
    if (join.parsed()) {
      if (std::filesystem::exists(key))
        fail_input(
            "this PC has joined a grid already; to join again, remove {}, or give --dir for another grid",
            key.string());
      const Credentials joined = link::enrol(invitation, pb::ROLE_PEER, name, key);
      std::cerr << printable(fmt::format("{} has joined the grid at {}. `warmgrid-peer run` puts it to work.",
                                         name, joined.stored.address()))
                << '\n';
      return 0;
    }
    if (!std::filesystem::exists(key))
      fail_input("{} is missing; join a grid first, with `warmgrid-peer join INVITATION`", key.string());
    if (!no_listen) options.listen = link::Address::parse(listen);
    const LogScope logging(log);
    peer::run_agent(options);
    return 0;
  });
}
