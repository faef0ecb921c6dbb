#include "peer/agent/agent.hpp"

#include <unistd.h>

#include <csignal>
#include <set>

#include "base/change.hpp"
#include "base/errors.hpp"
#include "base/log/log.hpp"
#include "base/os/heap.hpp"
#include "peer/agent/core_state_files.hpp"
#include "peer/agent/diagnostic_runner.hpp"
#include "peer/agent/jobs/slot_manager.hpp"
#include "peer/agent/owner/control_server.hpp"
#include "peer/agent/read_permits.hpp"
#include "peer/agent/relay_link.hpp"
#include "peer/agent/served_values.hpp"
#include "peer/agent/throttled_sender.hpp"
#include "peer/agent/workers/worker_channel.hpp"
#include "peer/agent/workers/worker_launcher.hpp"
#include "peer/agent/workers/worker_starter.hpp"
#include "peer/core/core.hpp"
#include "peer/core/effects/address_book.hpp"
#include "peer/core/shards/shard_inventory.hpp"
#include "peer/platform/archive.hpp"
#include "peer/platform/machine.hpp"
#include "peer/platform/port_mapping.hpp"
#include "peer/sandbox/cgroup.hpp"
#include "protocol/host/key_files.hpp"
#include "protocol/jobs/batch.hpp"
#include "protocol/link/control.hpp"
#include "protocol/link/interfaces.hpp"
#include "protocol/link/lock_watch.hpp"
#include "protocol/transfer/client.hpp"
#include "storage/server/blob_server.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration transfer_patience = 1min;
constexpr Duration farewell_patience = 3s;

Event event_of(const storage::BlobEvent& news) {
  using Kind = storage::BlobEvent::Kind;
  switch (news.kind) {
    case Kind::ready:
      return event::BlobReady{news.blob, news.offset};
    case Kind::not_stored:
      return event::BlobNotStored{news.blob.hash, news.cause};
    case Kind::cold:
      return event::BlobCold{news.blob.hash};
    case Kind::damaged:
      return event::BlobDamaged{news.blob.hash, news.cause, news.was_misread};
    case Kind::checked:
      return event::BlobChecked{news.blob.hash, news.cpu};
    case Kind::removed:
      break;
  }
  return event::BlobRemoved{news.blob.hash};
}

// The core's thread never touches the disk: the keeper, the launcher and the transfer client have their own,
// and hand their results to the loop.
class Agent {
 public:
  explicit Agent(const AgentOptions& options)
      : options_(options),
        credentials_(load_credentials(options.folder / "peer.key")),
        lock_(options.folder),
        blob_store_(
            options.folder / "shards", storage::BlobStore::Use::cache,
            [this](const storage::BlobEvent& news) { post(event_of(news)); }, options.scrub),
        launcher_(options.folder / "run"),
        server_(listen()),
        core_(credentials_, startup()),
        dialer_(loop_, credentials_, options.coordinator, options.folder / "peer.key",
                {.on_opened = [this] { on_connected(); },
                 .on_message =
                     [this](std::string_view bytes) {
                       throttle_.charge(bytes.size());
                       handle(event::Received{bytes, std::time(nullptr)});
                     },
                 .on_lost = [this](link::Dialer::Loss loss) { on_lost(loss); },
                 .on_problem =
                     [this](const std::string& problem) {
                       if (update(leaderless_, problem)) log_line("waiting for a leader: " + problem);
                     }}) {
    loop_.on_signals({SIGTERM, SIGINT}, [this](int) { handle(event::AskedToLeave{}); });
    if (options.farewell) give_up_.set(Time::clock::now() + farewell_patience);
    throttle_.set_rate(allowed_.bandwidth);
    slots_.links().set_allowed(allowed_.bandwidth == 0);
    handle(event::Throttled{allowed_.bandwidth != 0});
    map_port(allowed_.map_port);
    pump_.request();
  }
  ~Agent() { throttle_.set_rate(0); }

  [[nodiscard]] bool has_said_farewell() const { return said_farewell_; }

  // Returns whether to start again.
  bool run() {
    loop_.run();
    if (successor_) save_credentials(options_.folder / "peer.key", follow(credentials_, *successor_));
    if (!exit_error_.empty()) fail_input("the coordinator refused this peer: {}", exit_error_);
    return starts_again_;
  }

 private:
  std::unique_ptr<storage::BlobServer> listen() {
    if (!options_.listen) return nullptr;
    return std::make_unique<storage::BlobServer>(
        blob_store_, credentials_.link, *options_.listen,
        storage::BlobServer::Policy{
            .admits =
                [this](const LinkKey& key) { return permits_.knows(key) || slots_.links().awaits(key); },
            .may_read = [this](const LinkKey& key, const Hash& blob) { return permits_.allows(key, blob); },
            .throttle = &throttle_,
            .other_store = [this](const Hash& blob) { return parts_.store_of(blob); },
            .other_value = [this](const BlobRef& blob) { return values_.find(blob); },
            .is_child = [this](const LinkKey& key) { return permits_.allows(key, Hash{key.bytes}); },
            .on_child = [this](const LinkKey& key, bool is_open) { post(event::ChildLink{key, is_open}); },
            .on_passed_up = [this](
                                const LinkKey& key,
                                std::string_view bytes) { post(event::FromChild{key, std::string(bytes)}); },
            .link_taker = std::bind_front(&SlotLinks::taker, &slots_.links())});
  }

  [[nodiscard]] bool gives_network() const { return allowed_.sandbox_limits.network || options_.job_network; }

  [[nodiscard]] std::vector<std::string> features() const {
    std::vector<std::string> words;
    if (gives_network()) words.emplace_back("network");
    if (owner_monitor_.has_private_network()) words.emplace_back(private_network_feature);
    if (!open_mpi_launcher().empty()) words.emplace_back("openmpi");
    words.insert(words.end(), options_.features.begin(), options_.features.end());
    return words;
  }

  Startup startup() {
    Startup startup{.blobs = blob_store_.found(), .entropy = random_bytes<Seed>(), .paused = allowed_.pause};
    startup.revocations = saved_.load<pb::RevocationLists>(revocations_file);
    startup.inventory = saved_.load<pb::ShardInventory>(inventory_file);
    if (startup.inventory.format() > inventory_format)
      fail("{} is from a newer warmgrid; upgrade this one", (options_.folder / inventory_file).string());
    startup.founder_only = options_.founder_only;
    startup.folder = options_.folder;
    pb::PeerFacts& facts = startup.facts;
    facts.set_cpus(allowed_.cpus);
    facts.set_memory(allowed_.shard_memory);
    facts.set_disk(allowed_.disk);
    facts.set_machine(
        hash_of(credentials_.grid.str() + (options_.machine.empty() ? machine_identity() : options_.machine))
            .str());
    facts.set_transfer_port(server_ ? server_->port() : 0);
    facts.set_pid(::getpid());
    facts.set_version(release_version);
    facts.set_system(system_description());
    facts.set_arithmetic(this_arithmetic());
    *facts.mutable_platform() = tasks_platform();
    const std::vector<std::string> offered = features();
    facts.mutable_features()->Assign(offered.begin(), offered.end());
    facts.mutable_shared()->Assign(options_.shared.begin(), options_.shared.end());
    facts.set_sandboxed(allowed_.sandbox_limits.sandboxed);
    return startup;
  }

  void allow(const Allowance& next) {
    const Allowance before = std::exchange(allowed_, next);
    throttle_.set_rate(next.bandwidth);
    slots_.links().set_allowed(next.bandwidth == 0);
    if (next.bandwidth != before.bandwidth) handle(event::Throttled{next.bandwidth != 0});
    if (next.map_port != before.map_port) map_port(next.map_port);
    if (next.pause != before.pause) handle(event::Paused{next.pause});
    if (std::tie(next.cpus, next.shard_memory, next.disk, next.sandbox_limits) !=
        std::tie(before.cpus, before.shard_memory, before.disk, before.sandbox_limits)) {
      handle(event::Budgeted{next.cpus, next.shard_memory, next.disk, features()});
    }
  }

  // On another thread, since the end of a mapping waits for the router.
  void map_port(bool is_preferred) {
    if (!server_) return;
    mapper_.post([this, is_wanted = is_preferred || options_.map_port, port = server_->port()] {
      mapping_.reset();
      post(event::PortMapped{0});
      if (!is_wanted) return;
      mapping_.emplace(port, [this](std::uint16_t outer, const std::string& problem) {
        log_line(outer != 0 ? fmt::format("the router forwards its port {} here", outer)
                            : "cannot map a port: " + problem);
        post(event::PortMapped{outer});
      });
    });
  }

  void handle(const Event& event) {
    core_.handle(event, std::chrono::steady_clock::now());
    pump_.request();
  }
  // From any thread.
  void post(Event event) {
    loop_.post([this, event = std::move(event)] { handle(event); });
  }

  // From any thread.
  void on_part_news(Event event) {
    if (const auto* dropped = std::get_if<event::PartDropped>(&event)) permits_.withdraw(dropped->part);
    post(std::move(event));
  }

  Time flush(Time now) {
    if (const auto news = resource_monitor_.take_news()) core_.handle(*news, now);
    Output output = core_.flush(now);
    for (Action& action : output.actions) {
      std::visit(
          [this](auto& kind) {
            if constexpr (requires { slots_.act(kind); })
              slots_.act(kind);
            else
              act(kind);
          },
          action);
    }
    slots_.set_disk(allowed_.disk - std::min(allowed_.disk, core_.shard_bytes()));
    resource_monitor_.set_memory(allowed_.memory_for_workers(core_.shard_bytes()));
    resource_monitor_.set_cores(allowed_.cores_now);
    return output.wake_at;
  }

  void on_connected() {
    const std::string coordinator = dialer_.at_port(0).address.host;
    const HostKind kind = coordinator == "localhost" ? HostKind::loopback : kind_of_host(coordinator);
    sender_.clear();
    handle(event::Connected{kind == HostKind::loopback, link::own_addresses(),
                            kind == HostKind::private_network});
  }

  void on_lost(link::Dialer::Loss loss) {
    if (loss == link::Dialer::Loss::broken) return handle(event::Lost{});
    if (std::exchange(last_loss_, loss) == loss) return;
    log_line(
        loss == link::Dialer::Loss::refused
            ? "the coordinator does not know this peer's key; still trying"
            : "cannot reach the coordinator; still trying. If this lasts, ask its admin if it has moved");
  }

  void leave_for_good() {
    said_farewell_ = core_.activity().connected;
    give_up_.set(never);
    handle(event::AskedToLeave{.for_good = true});
  }

  void act(action::Send& send) { sender_.send(std::move(send.bytes)); }
  void act(action::DialRelay& dial) {
    relay_.reset();
    if (dial.relay)
      relay_.emplace(loop_, credentials_.link, *dial.relay, origin_,
                     [this](const Event& event) { handle(event); });
  }
  void act(action::ToRelay& send) {
    throttle_.charge(send.bytes.size());
    if (relay_) relay_->send(send.bytes);
  }
  // As a permit for a blob of the child's own name.
  void act(action::AdmitChild& admit) {
    const Hash name{admit.child.bytes};
    admit.is_admitted ? permits_.add(name, admit.child) : permits_.withdraw(name);
  }
  void act(action::ToChildren& send) {
    if (server_) server_->pass_down(std::move(send.bytes));
  }
  void act(action::Meet& meet) {
    if (server_) server_->meet(origin_, meet.caller, [this](bool met) { post(event::Met{met}); });
  }
  void act(action::StartSlot& start) {
    SandboxLimits terms = allowed_.sandbox_limits;
    terms.network = start.allocation && start.allocation->network() && gives_network();
    slots_.start(start, terms);
  }
  void act(action::Redial&) { dialer_.redial(); }
  static void act(action::Log& log) { log_line(log.text); }
  void act(action::Permit& permit) { permits_.add(permit.blob, permit.reader); }
  void act(action::RunDiagnostic& run) {
    diagnostics_.run(run.diagnostic, run.partner.value_or(origin_), origin_,
                     owner_monitor_.sandbox_trouble());
  }
  void act(action::Verify& verify) { blob_store_.verify(verify.blob); }
  void act(action::FetchPart& fetch) { parts_.on_sources(fetch); }
  void act(action::Check& check) { blob_store_.check(check.blob); }
  void act(action::Save& save) { saved_.save(save.file, std::move(save.bytes)); }
  void act(action::Refused& refused) {
    if (update(agent_state_.refusal, refused.reason)) log_line(refused.reason + "; still trying");
  }
  void act(action::Hide& hide) { launcher_.hide(hide.worker, hide.blob); }

  void act(action::Welcomed& welcomed) {
    last_loss_.reset();
    leaderless_.clear();
    agent_state_.refusal.clear();
    agent_state_.grid_version = printable(welcomed.version.substr(0, 32));
    origin_ = dialer_.at_port(welcomed.transfer_port);
    transfers_.set_origin(origin_);
    slots_.set_origin(origin_);
    parts_.set_origin(origin_);
    if (options_.farewell) leave_for_good();
  }

  void act(action::Exit& exit) {
    agent_state_.refusal = exit_error_ = exit.error;
    successor_ = exit.successor;
    starts_again_ = exit.start_again;
    loop_.stop();
  }

  void act(action::Fetch& fetch) {
    const Hash blob = fetch.blob.hash;
    const auto on_done = [this, blob](const transfer::Outcome& outcome) {
      loop_.post([this, blob, outcome] {
        if (fetches_.erase(blob) == 0) return;
        if (outcome.blob)
          blob_store_.store(outcome.blob);
        else
          handle(event::FetchFailed{blob, printable(outcome.error)});
      });
    };
    fetches_[blob] = transfers_.download(fetch.blob, std::move(fetch.holders), on_done,
                                         [this](std::uint64_t bytes) { post(event::FetchProgress{bytes}); });
  }

  void act(action::Drop& drop) {
    if (const auto fetch = fetches_.extract(drop.blob)) transfers_.cancel(fetch.mapped());
    permits_.withdraw(drop.blob);
    blob_store_.remove(drop.blob);
  }

  void act(action::Restore& restore) {
    if (!restoring_.insert(restore.blob).second) return;
    const auto on_done = [this, blob = restore.blob](const transfer::Outcome&) {
      loop_.post([this, blob] { restoring_.erase(blob); });
    };
    blob_store_.load(restore.blob, [this, on_done](const SharedBlob& blob) {
      if (blob)
        loop_.post([this, blob, on_done] { transfers_.upload(blob, on_done); });
      else
        on_done({});
    });
  }

  void act(action::ServeValue& serve) { values_.add(serve.value); }
  void act(action::DropValue& drop) {
    if (values_.remove_one(drop.value)) permits_.withdraw(drop.value);
  }
  void act(action::LoadParameters& load) {
    transfers_.download(
        load.blob, std::move(load.holders),
        [this, blob = load.blob.hash](transfer::Outcome outcome) {
          post(event::ParametersLoaded{blob, std::move(outcome.blob), std::move(outcome.error)});
        },
        {}, transfer::Flow{load.driver});
  }

  void act(action::Upload& upload) {
    hasher_.post([this, upload = std::move(upload)]() mutable {
      transfers_.upload(
          std::make_shared<const Blob>(upload.to_blob(credentials_.link.key, random_bytes<Nonce>())),
          [this, id = upload.upload](const transfer::Outcome& outcome) {
            post(event::Uploaded{id, outcome.blob ? std::optional(outcome.blob->ref) : std::nullopt,
                                 outcome.error});
          },
          transfer::Flow{upload.driver});
    });
  }

  void act(action::StartWorker& start) { starter_.start(start); }

  void on_started(WorkerId worker, const std::shared_ptr<Child>& child) {
    resource_monitor_.watch(worker, child);
    channels_.try_emplace(worker, loop_, worker, child, [this, worker](const Event& event) {
      handle(event);
      if (!std::holds_alternative<event::WorkerExited>(event)) return;
      launcher_.clear(worker);
      resource_monitor_.forget(worker);
      loop_.post([this, worker] { channels_.erase(worker); });
    });
    handle(event::WorkerStarted{worker});
  }

  void act(action::KillWorker& kill) {
    if (channels_.contains(kill.worker))
      channels_.at(kill.worker).kill();
    else
      starter_.abandon(kill.worker, "was stopped");
  }

  void act(action::WriteWorker& write) {
    resource_monitor_.expect_work();
    if (channels_.contains(write.worker)) channels_.at(write.worker).write(std::move(write));
  }

  void act(action::HoldWorker& hold) {
    if (channels_.contains(hold.worker)) channels_.at(hold.worker).hold(hold.hold);
  }

  void act(action::Show& show) {
    std::vector<std::pair<std::filesystem::path, Hash>> files;
    files.reserve(show.blobs.size());
    for (const Hash& blob : show.blobs) files.emplace_back(blob_store_.path_of(blob), blob);
    launcher_.show(show.worker, std::move(files),
                   [this, shown = event::Shown{show.worker, std::move(show.blobs)}] { post(shown); });
  }

  AgentOptions options_;
  Credentials credentials_;
  FolderLock lock_;

  link::Loop loop_;
  link::LockWatch lock_watch_{loop_, lock_, [this] { loop_.stop(); }};

  SavedFiles saved_{options_.folder};
  Permits permits_;
  ServedValues values_;
  transfer::Throttle throttle_;
  storage::BlobStore blob_store_;
  PartExchange parts_{options_.folder / "environment-parts",
                      {credentials_.link, throttle_, options_.listen.has_value(),
                       [this](Event event) { on_part_news(std::move(event)); }}};
  std::shared_ptr<EnvironmentStore> environments_ = std::make_shared<EnvironmentStore>(
      options_.folder / "environments", std::filesystem::absolute(options_.folder / "run"), parts_);
  WorkerLauncher launcher_;
  ResourceMonitor resource_monitor_;
  AgentState agent_state_{options_.folder};
  OwnerMonitor owner_monitor_{loop_,
                              options_,
                              {launcher_, resource_monitor_, agent_state_, blob_store_.found()},
                              [this](const Allowance& next) { allow(next); }};
  Allowance allowed_ = owner_monitor_.allowance();
  // Giving up frees the workers that wait for their results to leave, and the core asks for shards again.
  transfer::Client transfers_{
      credentials_.link, [](Duration outage, const link::Address&) { return outage < transfer_patience; },
      &throttle_};
  link::Endpoint origin_;
  DiagnosticRunner diagnostics_{
      credentials_.link, options_.folder, throttle_,
      [this](pb::DiagnosticReport report) { post(event::DiagnosticDone{std::move(report)}); }};
  TaskThread hasher_;
  SlotManager slots_{options_.folder,
                     {loop_, credentials_, blob_store_, *environments_, throttle_, resource_monitor_,
                      options_.shared, [this](const Event& event) { handle(event); }}};
  std::unique_ptr<storage::BlobServer> server_;
  Core core_;
  link::Pump pump_{loop_, [this](Time now) { return flush(now); }};
  link::LeaderDialer dialer_;
  std::string leaderless_;
  std::optional<RelayLink> relay_;
  ThrottledSender sender_{loop_, dialer_, throttle_};
  std::optional<PortMapping> mapping_;  // used on the next thread
  TaskThread mapper_;
  std::optional<link::Dialer::Loss> last_loss_;
  std::map<Hash, transfer::TransferId> fetches_;
  std::set<Hash> restoring_;
  WorkerStarter starter_{
      {loop_, launcher_, *environments_, transfers_, allowed_.sandbox_limits,
       std::bind_front(&Agent::on_started, this),
       [this](WorkerId worker, const std::string& how) { post(event::WorkerExited{worker, how}); }}};
  std::map<WorkerId, Channel> channels_;
  std::string exit_error_;
  std::optional<pb::Successor> successor_;
  bool starts_again_ = false;
  bool said_farewell_ = false;
  link::Timer give_up_{loop_, [this] { loop_.stop(); }};
  ControlServer control_server_{
      loop_, options_.folder, {owner_monitor_, resource_monitor_, agent_state_, core_, server_.get(), [this] {
                                 leave_for_good();
                               }}};
};

}  // namespace

bool run_agent(const AgentOptions& options) {
  recycle_freed_memory();
  keep_trimming_heap();
  link::raise_descriptor_limit();
  // While this is still the only process in its control group.
  if (Cgroups::of_this_process()) log_line("the kernel limits workers through a control group");
  while (true) {
    Agent agent(options);
    if (!agent.run()) {
      log_line("stopped");
      return agent.has_said_farewell();
    }
    log_line("the coordinator has a new key or has been restored; starting again");
  }
}

}  // namespace warmgrid::peer
