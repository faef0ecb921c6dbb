// warmgrid-coordinator: the one process of a grid that every peer and driver connects to.
#include "base/errors.hpp"
#include "base/os/command_line.hpp"
#include "coordinator/server/server.hpp"

int main(int argc, char** argv) {
  using namespace warmgrid;
  coordinator::ServerOptions options;
  std::string listen;

  CLI::App program{"Keeps a warmgrid's datasets, places their shards on peers and dispatches rounds.",
                   "warmgrid-coordinator"};
  program
      .add_option("--dir", options.folder, "The folder that holds coordinator.key, the catalog and the data")
      ->required()
      ->type_name("DIR");
  program
      .add_option("--listen", listen, "Where peers and drivers connect (default: as the grid was founded)")
      ->type_name("HOST:PORT");
  program
      .add_option("--transfer-port", options.transfer_port,
                  "The port for shards and other bulk data (default: likewise)")
      ->type_name("PORT");
  add_duration_option(program, "--grace", options.settings.grace,
                      "How long to wait for a lost peer before rebuilding its replicas (default: 5m)");
  add_duration_option(program, "--heartbeat", options.settings.heartbeat,
                      "A peer that misses three heartbeats is gone (default: 5s)");
  add_duration_option(program, "--settling", options.settings.settling,
                      "How long to wait for known peers after starting (default: 10s)");
  add_duration_option(program, "--keep-jobs", options.settings.keep_jobs,
                      "How long ended batch jobs are remembered (default: 7d)");
  program
      .add_option(
          "--tree-peers", options.settings.tree_peers,
          "Rounds go through relays with this many peers, and large values with an eighth (default: 64)")
      ->check(CLI::Range(2, 1'000'000));
  add_size_option(program, "--user-disk", options.user_disk,
                  "How much of this disk each invited user may fill (default: a quarter)");
  program.add_option("--log", options.log, "Log to this file, rotated, instead of stderr")->type_name("FILE");

  return run_program(program, argc, argv, [&] {
    if (!listen.empty()) options.listen = link::Address::parse(listen);
    const Duration heartbeat = options.settings.heartbeat;
    if (heartbeat < std::chrono::milliseconds(100) || heartbeat > std::chrono::hours(1))
      fail_input("--heartbeat is from 100ms to 1h");
    if (options.settings.keep_jobs < std::chrono::seconds(10)) fail_input("--keep-jobs is at least 10s");
    coordinator::run_server(options);
    return 0;
  });
}
