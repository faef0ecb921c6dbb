// `warmgrid status`, `ls` and `peer drain`.

#include "client/session.hpp"
#include "console/cli/commands.hpp"
#include "console/cli/json.hpp"
#include "console/cli/terminal.hpp"
#include "console/watch/listing.hpp"
#include "console/watch/monitor.hpp"

namespace warmgrid::cli {
namespace {

using client::Session;

void print_datasets(const pb::Status& status) {
  if (status.datasets().empty()) return say("There are no datasets yet. `warmgrid put NAME FILE` makes one.");
  std::vector<std::vector<std::string>> rows{{"DATASET", "ROWS", "OF", "SIZE", "SHARDS", "REPLICAS"}};
  for (const pb::DatasetStatus& data : status.datasets()) {
    rows.push_back({data.name(), std::to_string(data.rows()), row_type(data.layout()),
                    format_size(data.bytes()), std::to_string(data.shards()),
                    fmt::format("{} of {}", data.min_replicas(), data.replicas())});
  }
  print(format_table(rows));
  for (const pb::DatasetStatus& data : status.datasets()) {
    if (data.missing_at_origin() == 0) continue;
    say(fmt::format("warning: the coordinator has lost {} of \"{}\"; if no peer restores them, put it again",
                    count_of(data.missing_at_origin(), "shard"), data.name()));
  }
}

}  // namespace

int list(bool json) {
  const pb::Status status = ask_status(*Session::open(connect_options()));
  if (json)
    print_json(datasets_json(status));
  else
    print_datasets(status);
  return 0;
}

int status(bool json) {
  const pb::Status status = ask_status(*Session::open(connect_options()));
  if (json) {
    const auto pid = FolderLock::holder(Home::find().coordinator());
    print_json({{"coordinator",
                 {{"pid", pid ? Json(*pid) : Json()},
                  {"settling", status.settling()},
                  {"drivers", status.drivers()},
                  {"tasks", status.tasks()},
                  {"backup_tasks", status.backup_tasks()},
                  {"bytes_sent", status.bytes_sent()},
                  {"bytes_received", status.bytes_received()}}},
                {"peers", peers_json(status, pid.has_value())},
                {"datasets", datasets_json(status)},
                {"drivers", drivers_json(status)}});
    return 0;
  }
  std::vector<std::vector<std::string>> rows{
      {"PEER", "STATE", "CPUS", "SHARDS", "RESIDENT", "BUDGET", "FETCHED", "TASKS", ""}};
  for (const pb::PeerStatus& peer : status.peers()) {
    rows.push_back({peer.name(), peer.state(), std::to_string(peer.facts().cpus()),
                    std::to_string(peer.shards()), format_size(peer.resident_bytes()),
                    format_size(std::min(peer.facts().memory(), peer.facts().disk())),
                    format_size(peer.vitals().bytes_fetched()), std::to_string(peer.tasks()), peer.note()});
  }
  print(format_table(rows) + '\n');
  print_datasets(status);
  if (status.settling()) say("The coordinator has just started, and is waiting for its peers to report.");
  return 0;
}

int set_replicas(const std::string& name, std::uint32_t replicas) {
  pb::Call call;
  call.mutable_set_replicas()->set_name(name);
  call.mutable_set_replicas()->set_replicas(replicas);
  const auto session = open_with_all_rights();
  session->call(std::move(call)).wait();
  if (const auto ready = std::ranges::count(ask_status(*session).peers(), "ready", &pb::PeerStatus::state);
      ready < replicas) {
    say(fmt::format("warning: the grid has {} ready, so the rest are made when more join",
                    count_of(ready, "peer")));
  }
  say(fmt::format("\"{}\" is to have {}. `warmgrid ls` shows when it has.", name,
                  count_of(replicas, "replica")));
  return 0;
}

int pardon(const std::string& peer) {
  pb::Call call;
  call.set_pardon(peer);
  Session::open(connect_options(), Session::As::admin)->call(std::move(call)).wait();
  say(peer + " is out of quarantine.");
  return 0;
}

int drain(const std::string& peer, bool undo) {
  pb::Call call;
  call.mutable_drain()->set_peer(peer);
  call.mutable_drain()->set_undo(undo);
  ProgressBar bar;
  const pb::Reply reply =
      Session::open(connect_options(), Session::As::admin)
          ->call(std::move(call))
          .wait([&](std::uint64_t done, std::uint64_t total) { bar.show("draining", done, total); });
  if (undo) {
    say(peer + " takes shards again.");
  } else if (reply.stranded_shards() == 0) {
    say(peer + " is drained, and can be stopped. `warmgrid peer undrain` puts it back to work.");
  } else {
    say(fmt::format(
        "warning: {} keeps {} that no other peer can take, and hands them over when one can. Stopping it now "
        "leaves fewer replicas, but loses no data.",
        peer, count_of(reply.stranded_shards(), "shard")));
  }
  return 0;
}

}  // namespace warmgrid::cli
