// The flags of the commands that start a grid and look after its members, keys and backups.
#include "base/os/home.hpp"
#include "console/flags/command_group.hpp"

namespace warmgrid::cli {
namespace {

class GridCommands : public CommandGroup {
 public:
  GridCommands(CLI::App& program, Invocation& invocation) : CommandGroup(program, invocation) {
    add_local_commands();
    add_key_commands();
    add_backup_commands();
  }

 private:
  static void add_peer_name(CLI::App& command, std::string& name) {
    command.add_option("PEER", name, "Its name in `warmgrid status`")->required()->type_name("");
  }

  void add_local_commands() {
    CLI::App& start = add(program_, "up", "Start a local grid in the background, or restart what has died",
                          [&] { return up(up_); });
    start.footer("Options are remembered. Peers and the coordinator are restarted if their options change.");
    start.add_option("--peers", up_.peers, "How many peers on this PC (default: 2; after init, 0)")
        ->transform(decimal(0, 256))
        ->type_name("N");
    start
        .add_option("--coordinators", up_.coordinators,
                    "How many coordinators on this PC; several need etcd (default: 1)")
        ->transform(decimal(1, most_coordinators))
        ->type_name("N");
    start.add_option("--cpus", up_.cpus, "Threads for each peer (default: the cores, shared out)")
        ->transform(decimal(1, 256))
        ->type_name("C");
    add_size_option(start, "--memory", up_.memory,
                    "RAM for each peer's shards (default: half of it, shared out)");
    add_size_option(start, "--user-disk", up_.user_disk,
                    "Of the coordinator's disk, for each invited user (default: a quarter)");
    add_size_option(start, "--disk", up_.disk, "Disk for each peer's shards (default: half of what is free)");
    add_duration_option(start, "--grace", up_.grace,
                        "How long to wait for a lost peer before rebuilding its replicas (default: 10s)");
    add_duration_option(start, "--heartbeat", up_.heartbeat,
                        "A peer that misses three heartbeats is gone (default: 5s)");
    add_duration_option(start, "--keep-jobs", up_.keep_jobs,
                        "How long ended batch jobs are remembered (default: 7d)");
    start.add_flag("--foreground", up_.foreground,
                   "Stay, restart what dies, and stop the grid on SIGTERM or Ctrl-C");

    add(program_, "down", "Stop the local grid and keep its data", down);
    add(program_, "status", "Show the peers and the datasets", [&] {
      return status(json_);
    }).add_flag("--json", json_, "Print JSON");

    CLI::App& peer = *program_.add_subcommand("peer", "Take a peer out of work, put it back, or trust it")
                          ->require_subcommand(1);
    add_peer_name(add(peer, "drain", "Move a peer's shards to other peers, and give it no more",
                      [&] { return drain(name_, false); }),
                  name_);
    add_peer_name(
        add(peer, "undrain", "Let a drained peer take shards again", [&] { return drain(name_, true); }),
        name_);
    add_peer_name(add(peer, "trust", "Take a peer's results without auditing them",
                      [&] { return trust(name_, false); }),
                  name_);
    add_peer_name(add(peer, "untrust", "Audit a peer's results", [&] { return trust(name_, true); }), name_);
    add_peer_name(add(peer, "pardon", "Let a quarantined peer work again", [&] { return pardon(name_); }),
                  name_);
  }

  void add_key_commands() {
    add(program_, "init", "Found a grid that other PCs can join, and start its coordinator here",
        [&] { return init(name_); })
        .add_option("HOST[:PORT]", name_,
                    "Where other PCs reach this one; the port, 7700 by default, and the next are used")
        ->required()
        ->type_name("");

    CLI::App& offer = add(program_, "invite", "Print an invitation for a PC, a user or a further coordinator",
                          [&] { return invite(invite_); });
    offer.add_option("ROLE", invite_.role, "peer, user or coordinator")
        ->required()
        ->check(CLI::IsMember({"peer", "user", "coordinator"}).description(""))
        ->type_name("");
    offer.add_option("--uses", invite_.uses, "How many it lets in (default: 1)")
        ->transform(decimal(1, 50'000))
        ->type_name("N");
    offer
        .add_option_function<std::string>(
            "--expires", [&](const std::string& text) { invite_.expires = parse_lifetime(text); },
            "How long it lasts, such as 1h or 30d (default: 7d)")
        ->type_name("DURATION");
    offer.add_option("--label", invite_.label, "Its name in `warmgrid keys ls`")->type_name("NAME");
    offer.add_flag("--witness", invite_.is_witness, "For a coordinator that votes, and keeps no data");
    add_coordinator_commands();

    CLI::App& enter = add(program_, "login", "Become a user of the grid that invited you",
                          [&] { return login(invitation_, name_); });
    enter
        .add_option("INVITATION", invitation_,
                    "From `warmgrid invite user`; - reads it from stdin, out of other users' sight")
        ->required()
        ->type_name("");
    enter.add_option("--name", name_, "What the grid calls you (default: your account's name)")
        ->type_name("NAME");

    CLI::App& keys = *program_.add_subcommand("keys", "List, revoke and rotate keys")->require_subcommand(1);
    add(keys, "ls", "List the members and invitations", [&] {
      return list_keys(json_);
    }).add_flag("--json", json_, "Print JSON");
    add(keys, "revoke", "Cut a member off, or end an invitation", [&] { return revoke(name_); })
        .add_option("KEY", name_, "Its name or id in `warmgrid keys ls`")
        ->required()
        ->type_name("");
    CLI::App& rotate =
        *keys.add_subcommand("rotate", "Replace a key; this needs root.key")->require_subcommand(1);
    add(rotate, "admin", "Replace your admin key, and revoke the old one", rotate_admin);
    add(rotate, "coordinator", "Restart the coordinator with a new key, which members then follow",
        [&] { return rotate_coordinator(port_); })
        .add_option("--port", port_, "For the new key (default: the next one up)")
        ->transform(decimal(1, 65535))
        ->type_name("PORT");
  }

  void add_backup_commands() {
    add(program_, "release", "Sign and publish an archive of the agent, for peers that accept updates",
        [&] { return publish_release(output_); })
        .add_option("ARCHIVE", output_, "From scripts/package")
        ->required()
        ->type_name("");
    CLI::App& save =
        add(program_, "backup", "Copy the coordinator's keys, catalog and data into a folder",
            [&] { return new_place_ ? move_coordinator(output_, *new_place_) : back_up(output_); });
    save.add_option("FOLDER", output_, "New or empty")->required()->type_name("");
    save.add_option(
            "--move-to", new_place_,
            "Stop for good, and send members to where the backup will be restored; this needs root.key")
        ->type_name("HOST[:PORT]");
    CLI::App& back = add(program_, "recover",
                         "After a restore, list or take back the newer datasets that peers still hold",
                         [&] { return recover(name_, output_, discard_); });
    CLI::Option* lost = back.add_option("NAME", name_, "The dataset (default: list them)")->type_name("");
    CLI::Option* renamed =
        back.add_option("--as", output_, "Give it another name")->type_name("NEW")->needs(lost);
    back.add_flag("--discard", discard_, "Let the peers delete it instead")->needs(lost)->excludes(renamed);
    add(program_, "restore", "Start the coordinator from a backup, in a home that has no grid",
        [&] { return restore(output_); })
        .add_option("FOLDER", output_, "From `warmgrid backup`")
        ->required()
        ->type_name("");
  }

  void add_coordinator_commands() {
    CLI::App& group = *program_.add_subcommand("coordinator", "Add, change and recover coordinators")
                           ->require_subcommand(1);
    CLI::App& join = add(group, "join", "Make this PC a standby or a witness",
                         [&] { return join_coordinators(invitation_, *new_place_, name_); });
    join.add_option("INVITATION", invitation_, "From `warmgrid invite coordinator`; - reads it from stdin")
        ->required()
        ->type_name("");
    join.add_option("HOST[:PORT]", new_place_,
                    "At which others reach this PC; the next two ports are used too")
        ->required()
        ->type_name("");
    join.add_option("--name", name_, "Its name in the grid (default: the host's)")->type_name("NAME");
    for (CLI::App* command :
         {&add(group, "hand-over", "Have a standby lead", [&] { return hand_over(name_); }),
          &add(group, "remove", "Remove a standby or a witness", [&] { return remove_coordinator(name_); })})
      command->add_option("NAME", name_, "As in `warmgrid status`")->required()->type_name("");
    add(group, "recover", "Go on with this PC's coordinator alone, when the others are lost for good",
        recover_coordinator);
  }

  UpArguments up_;
  std::string name_;
  std::string output_;
  InviteArguments invite_;
  std::string invitation_;
  std::optional<std::string> new_place_;
  std::uint16_t port_ = 0;
  bool discard_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<CommandGroup> add_grid_commands(CLI::App& program, Invocation& invocation) {
  return std::make_unique<GridCommands>(program, invocation);
}

}  // namespace warmgrid::cli
