// `warmgrid status`, `ls` and `peer drain`.

#include "client/session.hpp"
#include "console/cli/commands.hpp"
#include "console/cli/json.hpp"
#include "console/cli/terminal.hpp"
#include "warmgrid/element.hpp"

namespace warmgrid::cli {
namespace {

using client::Session;

pb::Status ask_status() {
  pb::Call call;
  call.set_status(true);
  return Session::open(connect_options())->call(std::move(call)).wait().status();
}

std::string_view element_in(const pb::Layout& layout) {
  return element_name(static_cast<Element>(layout.element()));
}

std::string row_type(const pb::Layout& layout) {
  if (layout.element() == pb::ELEMENT_TEXT) return "lines";
  if (layout.element() == pb::ELEMENT_BYTES) return count_of(layout.row_bytes(), "byte");
  std::string type(element_in(layout));
  for (const std::uint64_t size : layout.row_shape()) type += fmt::format("[{}]", size);
  return type;
}

Json datasets_json(const pb::Status& status) {
  Json list = Json::array();
  for (const pb::DatasetStatus& data : status.datasets()) {
    list.push_back({{"name", data.name()},
                    {"bytes", data.bytes()},
                    {"shards", data.shards()},
                    {"min_replicas", data.min_replicas()},
                    {"replicas", data.replicas()},
                    {"rows", data.rows()},
                    {"version", data.version()},
                    {"format", data.format()},
                    {"element", element_in(data.layout())},
                    {"row_bytes", data.layout().row_bytes()},
                    {"missing_at_origin", data.missing_at_origin()}});
  }
  return list;
}

// A pid means something only on its own machine.
Json local_pid(const pb::PeerStatus& peer, std::uint32_t pid, bool is_local) {
  return is_local && peer.state() != "gone" && peer.host() == "127.0.0.1" ? Json(pid) : Json();
}

Json peers_json(const pb::Status& status, bool is_local) {
  Json list = Json::array();
  for (const pb::PeerStatus& peer : status.peers()) {
    Json workers = Json::array();
    for (const pb::WorkerFacts& worker : peer.vitals().workers()) {
      workers.push_back({{"pid", local_pid(peer, worker.pid(), is_local)},
                         {"dataset", worker.dataset()},
                         {"app", to_hex(worker.app())}});
    }
    list.push_back({{"name", peer.name()},
                    {"state", peer.state()},
                    {"pid", local_pid(peer, peer.facts().pid(), is_local)},
                    {"shards", peer.shards()},
                    {"resident_bytes", peer.resident_bytes()},
                    {"bytes_fetched", peer.vitals().bytes_fetched()},
                    {"host", peer.host()},
                    {"cpus", peer.facts().cpus()},
                    {"memory_budget", peer.facts().memory()},
                    {"disk_budget", peer.facts().disk()},
                    {"sandboxed", peer.facts().sandboxed()},
                    {"speed", peer.speed()},
                    {"tasks", peer.tasks()},
                    {"note", peer.note()},
                    {"workers", workers}});
  }
  return list;
}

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
  const pb::Status status = ask_status();
  if (json)
    print_json(datasets_json(status));
  else
    print_datasets(status);
  return 0;
}

int status(bool json) {
  const pb::Status status = ask_status();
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
                {"datasets", datasets_json(status)}});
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
