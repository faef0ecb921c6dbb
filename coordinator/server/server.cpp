#include "coordinator/server/server.hpp"

#include <csignal>
#include <deque>

#include "base/log/log.hpp"
#include "base/os/heap.hpp"
#include "coordinator/core/core.hpp"
#include "coordinator/failover/cluster.hpp"
#include "coordinator/failover/joining.hpp"
#include "coordinator/server/catalog_writer.hpp"
#include "coordinator/server/control_port.hpp"
#include "coordinator/server/folder.hpp"
#include "coordinator/server/redirector.hpp"
#include "protocol/host/key_files.hpp"
#include "protocol/link/lock_watch.hpp"
#include "storage/server/blob_server.hpp"

namespace warmgrid::coordinator {
namespace {
namespace fs = std::filesystem;

// A grid that other PCs join listens everywhere, on the ports that it was founded with.
ServerOptions with_defaults(ServerOptions options, const pb::Credentials& keys,
                            const std::optional<pb::ClusterFile>& cluster) {
  const std::string address = cluster ? cluster->self().address() : keys.address();
  if (!options.listen)
    options.listen = {keys.address().empty() ? "127.0.0.1" : "*",
                      address.empty() ? std::uint16_t{0} : link::Address::parse(address).port};
  if (options.transfer_port == 0)
    options.transfer_port = cluster ? link::Address::parse(cluster->self().transfer_address()).port
                                    : static_cast<std::uint16_t>(keys.transfer_port());
  return options;
}

// The only coordinator runs the grid's core from its start. One of several does so while the cluster says
// that it leads, and all that the core does with the disk then goes through the cluster.
class Server {
 public:
  Server(const ServerOptions& options, const Credentials& credentials, const FolderLock& lock)
      : credentials_(credentials),
        cluster_file_(cluster_in(options.folder)),
        options_(with_defaults(options, credentials_.stored, cluster_file_)),
        catalog_(catalog_in(options.folder, cluster_file_ && !cluster_file_->is_founding()), lock),
        logging_(options.log),
        lock_watch_(loop_, lock, [this] { loop_.stop(); }),
        blob_store_(options.folder / "blobs", storage::BlobStore::Use::origin,
                    [this](const storage::BlobEvent& news) { on_blob(news); }) {
    keep_trimming_heap();  // after the catalog's trial has forked
    serve_blobs();
    if (cluster_file_) start_cluster();
    loop_.on_signals({SIGTERM, SIGINT}, [this](int) { cluster_ ? cluster_->stop() : loop_.stop(); });
    if (!cluster_) start_core(catalog_.records(), blob_store_.found());
    listen();
  }

  // Returns whether to start again, now as one of several or as the only one.
  bool run() {
    loop_.run();
    return starts_again_;
  }

 private:
  using Answer = storage::BlobServer::Policy::Answer;

  Settings settings(const std::vector<BlobRef>& blobs) {
    Settings settings = options_.settings;
    settings.transfer_port = blobs_->port();
    std::uint64_t room = fs::space(options_.folder).available;
    for (const BlobRef& blob : blobs) room += blob.size;
    settings.user_disk = options_.user_disk != 0 ? options_.user_disk : room / 4;
    settings.peer_disk = std::max(settings.user_disk, room / 2);
    settings.era = era();
    return settings;
  }
  [[nodiscard]] std::string era() const {
    return fs::exists(options_.folder / "era") ? read_file(options_.folder / "era", KiB) : "";
  }

  // The first flush admits the known keys, which must come before the first handshake.
  void start_core(const Records& catalog, const std::vector<BlobRef>& blobs) {
    {
      const std::scoped_lock lock(core_mutex_);
      core_.emplace(settings(blobs), credentials_, Startup{catalog, blobs, random_bytes<Nonce>()},
                    Time::clock::now());
    }
    flush(Time::clock::now());
    pump_.request();
  }

  void stop_core() {
    port_->set_leadership({});
    known_.clear();
    blobs_.reset();
    core_.reset();
    take_posted();
    unreplicated_.clear();
    for (const Hash& value : std::exchange(values_, {})) blob_store_.remove(value);
    serve_blobs();
  }

  // Members are admitted only while there is a core.
  void serve_blobs() {
    const auto with_core = [this](auto method) {
      return [this, method](const auto&... arguments) {
        const std::scoped_lock lock(core_mutex_);
        return core_ ? std::invoke(method, *core_, arguments...)
                     : decltype(std::invoke(method, *core_, arguments...)){};
      };
    };
    const auto is_ours = [this](const LinkKey& key) { return key == credentials_.link.key; };
    blobs_.emplace(
        blob_store_, credentials_.link, link::Address{options_.listen->host, options_.transfer_port},
        storage::BlobServer::Policy{
            .admits = [=, this](const LinkKey& key) { return is_ours(key) || known_.has(key, Access::full); },
            .may_read =
                [=](const LinkKey& key, const Hash& blob) {
                  return is_ours(key) || with_core(&Core::may_read)(key, blob);
                },
            .takes_uploads = true,
            .has = with_core(&Core::has),
            .refuses_upload = with_core(&Core::refuses_upload),
            .on_uploaded = std::bind_front(&Server::on_uploaded, this),
            .on_called =
                [this](const LinkKey& caller, const LinkKey& called) {
                  post([=, this] { handle(event::MeetingWanted{caller, called}); });
                }});
  }

  void listen() {
    port_.emplace(loop_, credentials_, known_, options_.folder, *options_.listen,
                  ControlPort::Handlers{
                      .on_member =
                          [this](const Event& event) {
                            take_posted();
                            handle(event);
                          },
                      .on_coordinator =
                          [this](ConnectionId id, bool is_witness) {
                            cluster_ ? cluster_->handle(failover::event::Opened{id, !is_witness})
                                     : port_->cut(id);
                          },
                      .on_coordinators_message = std::bind_front(&Server::on_coordinators_message, this)});
    pb::Leadership alone;
    alone.set_leads(true);
    if (!credentials_.stored.address().empty()) alone.add_coordinators(credentials_.stored.address());
    port_->set_leadership(cluster_ ? cluster_->leadership() : alone);
    pb::Successor successor;
    *successor.mutable_coordinator() = credentials_.stored.chain();
    for (const pb::Credentials& retired : credentials_.stored.retired()) {
      successor.set_port(link::Address::parse(credentials_.stored.address()).port);
      try {
        redirectors_.emplace_back(
            Credentials(retired),
            link::Address{port_->address().host, link::Address::parse(retired.address()).port}, successor,
            [this](const LinkKey& key) { return known_.has(key, Access::greeting); });
      } catch (const Error& error) {
        log_line(fmt::format("warning: members who know only a retired key cannot follow: {}", error.what()));
      }
    }
    log_line(
        fmt::format("listening on {}, and for transfers on port {}", port_->address().str(), blobs_->port()));
  }

  void start_cluster() {
    const auto store = [this](SharedBlob blob, std::function<void()> on_failure) {
      blob_store_.store(std::move(blob), [on_failure = std::move(on_failure)](const std::string& error) {
        if (!error.empty()) on_failure();
      });
    };
    cluster_.emplace(
        loop_, options_.folder, *cluster_file_, credentials_,
        failover::Startup{.catalog = catalog_.records(),
                          .blobs = blob_store_.found(),
                          .needs = [this](const Hash& blob) { return core_->needs(blob); }},
        failover::Cluster::Handlers{.act =
                                        [this](failover::Action& action) {
                                          std::visit([this](auto& kind) { act_for_cluster(kind); }, action);
                                        },
                                    .store = store,
                                    .on_flushed = [this] { on_cluster_flushed(); },
                                    .on_end = [this](bool starts_again) { end(starts_again); }});
  }

  void end(bool starts_again) {
    starts_again_ = starts_again;
    loop_.stop();
  }

  void on_coordinators_message(ConnectionId id, std::string_view bytes) {
    if (!failover::is_join(bytes)) {
      if (cluster_)
        bytes.empty() ? cluster_->handle(event::Closed{id}) : cluster_->handle(event::Received{id, bytes});
      return;
    }
    const auto answer = [this, id](pb::JoinReply reply) {
      if (!reply.initial_cluster().empty()) reply.set_era(era());
      port_->send(id, failover::join_prefix + reply.SerializeAsString());
    };
    try {
      pb::Coordinator newcomer;
      if (!parse(newcomer, bytes.substr(1)) || !name_problem(newcomer.name()).empty())
        fail("its request is malformed");
      for (const std::string& address : {newcomer.address(), newcomer.transfer_address()})
        link::Address::parse(address);
      if (cluster_) return cluster_->on_join(newcomer, answer);
      failover::found_cluster(options_.folder, credentials_,
                              link::Address::parse(credentials_.stored.address()), blobs_->port());
      end(true);
    } catch (const Error& error) {
      pb::JoinReply reply;
      reply.set_refusal(error.what());
      answer(reply);
    }
  }

  void on_cluster_flushed() {
    port_->set_leadership(cluster_->leadership());
    if (!core_) return;
    const std::scoped_lock lock(core_mutex_);
    core_->handle(event::Coordinators{cluster_->core().status()}, Time::clock::now());
    if (lacks_lease_) pump_.request();
  }

  void act_for_cluster(failover::action::Send& send) { port_->send(send.connection, send.bytes); }
  void act_for_cluster(action::Cut& cut) { act(cut); }
  void act_for_cluster(action::RemoveBlob& removal) { blob_store_.remove(removal.blob); }
  void act_for_cluster(failover::action::Lead& lead) { start_core(lead.catalog, lead.blobs); }
  void act_for_cluster(failover::action::StepDown&) { stop_core(); }
  void act_for_cluster(failover::action::Write& write) {
    writer_.post([this, persist = std::move(write.persist)] {
      post([this, error = catalog_.write(persist)] { cluster_->handle(failover::event::Written{error}); });
    });
  }
  void act_for_cluster(failover::action::Tell& tell) {
    handle(tell.event);
    const auto* stored = std::get_if<event::BlobStored>(&tell.event);
    if (stored == nullptr) return;
    if (const auto waiting = unreplicated_.extract(stored->blob.hash)) {
      for (const auto& answer : waiting.mapped()) answer();
    }
  }
  static void act_for_cluster(auto&) {}

  void handle(const Event& event) {
    const std::scoped_lock lock(core_mutex_);
    if (!core_) return;
    const Time now = std::chrono::steady_clock::now();
    core_->handle(event::Gauges{blobs_->bytes_sent(), blobs_->bytes_received(), std::time(nullptr)}, now);
    core_->handle(event, now);
    pump_.request();
  }
  // From any thread.
  void post(std::function<void()> work) {
    const std::scoped_lock lock(posted_mutex_);
    posted_.push_back(std::move(work));
    if (posted_.size() == 1) loop_.post([this] { take_posted(); });
  }
  // Also before each message, which may rely on an upload that the transfer service has just acknowledged.
  void take_posted() {
    std::unique_lock lock(posted_mutex_);
    const auto all = std::exchange(posted_, {});
    lock.unlock();
    for (const auto& work : all) work();
  }

  [[nodiscard]] bool is_replicated(const Hash& blob) const { return cluster_file_ && !is_value(blob); }

  void on_uploaded(const LinkKey& key, const BlobRef& blob, const Answer& answer) {
    const event::BlobUploaded uploaded{blob.hash, key};
    if (!is_replicated(blob.hash)) {
      post([this, uploaded] { handle(uploaded); });
      return answer();
    }
    post([this, uploaded, answer] {
      const auto finish = [this, uploaded, answer] {
        handle(uploaded);
        answer();
      };
      const auto waiting = unreplicated_.find(uploaded.blob);
      waiting == unreplicated_.end() ? finish() : waiting->second.push_back(finish);
    });
  }

  void on_blob(const storage::BlobEvent& news) {
    if (!news.cause.empty()) log_line(news.cause);
    post([this, kind = news.kind, blob = news.blob] {
      using Kind = storage::BlobEvent::Kind;
      const bool is_for_cluster = is_replicated(blob.hash);
      const auto pass_on = [&](const auto& event) {
        is_for_cluster ? cluster_->handle(event) : handle(event);
      };
      if (kind == Kind::ready && is_for_cluster && core_) unreplicated_[blob.hash];
      if (cluster_ && !is_for_cluster)
        kind == Kind::ready ? void(values_.insert(blob.hash)) : void(values_.erase(blob.hash));
      if (kind == Kind::ready) pass_on(event::BlobStored{blob});
      if (kind == Kind::damaged) pass_on(event::BlobDamaged{blob.hash});
      if (kind == Kind::removed) pass_on(event::BlobRemoved{blob.hash});
    });
  }

  Time flush(Time now) {
    lacks_lease_ = cluster_ && !cluster_->core().has_lease(Time::clock::now());
    if (!core_ || lacks_lease_) return never;
    std::unique_lock lock(core_mutex_);
    Output output = core_->flush(now);
    lock.unlock();
    for (Action& action : output.actions) std::visit([this](auto& kind) { act(kind); }, action);
    return output.wake_at;
  }

  void act(action::Send& send) { port_->send(send.connection, *send.bytes); }
  void act(action::Cut& cut) { port_->cut(cut.connection); }
  void act(action::Admit& admit) { known_.set(admit.key, admit.access); }
  static void act(action::Log& log) { log_line(log.text); }
  void act(action::HandOver& hand_over) { cluster_->handle(failover::event::HandOver{hand_over.name}); }
  void act(action::RemoveCoordinator& removal) { cluster_->handle(failover::event::Remove{removal.name}); }
  void act(action::RemoveBlob& removal) {
    is_replicated(removal.blob) ? cluster_->handle(removal) : blob_store_.remove(removal.blob);
  }
  void act(action::Persist& persist) {
    if (cluster_) return cluster_->handle(std::move(persist));
    writer_.post([this, persist = std::move(persist)] {
      post([this, error = catalog_.write(persist)] { handle(event::Persisted{error}); });
    });
  }

  const Credentials& credentials_;
  const std::optional<pb::ClusterFile> cluster_file_;
  ServerOptions options_;
  CatalogWriter catalog_;  // before anything that starts a thread
  LogScope logging_;
  link::Loop loop_;
  link::LockWatch lock_watch_;
  KnownKeys known_;
  std::mutex posted_mutex_;
  std::vector<std::function<void()>> posted_;
  TaskThread writer_;
  storage::BlobStore blob_store_;
  std::mutex core_mutex_;  // the transfer service asks the core too
  std::optional<Core> core_;
  std::optional<storage::BlobServer> blobs_;
  link::Pump pump_{loop_, [this](Time now) { return flush(now); }};
  std::optional<failover::Cluster> cluster_;
  bool lacks_lease_ = false;
  std::map<Hash, std::vector<Answer>> unreplicated_;  // with those who have uploaded each
  std::set<Hash> values_;
  std::optional<ControlPort> port_;
  std::deque<Redirector> redirectors_;
  bool starts_again_ = false;
};

// With no catalog it knows no members, so it tells whoever has the grid's certificates.
void point_to_new_machine(const ServerOptions& options, const Credentials& keys) {
  const FolderLock lock(options.folder);
  const LogScope logging(options.log);
  link::Loop loop;
  const link::LockWatch lock_watch(loop, lock, [&] { loop.stop(); });
  loop.on_signals({SIGTERM, SIGINT}, [&](int) { loop.stop(); });
  std::deque<Redirector> redirectors;
  const auto stand = [&](const pb::Credentials& key) {
    redirectors.emplace_back(Credentials(key), link::Address{"*", link::Address::parse(key.address()).port},
                             keys.stored.successor(), [](const LinkKey&) { return true; });
  };
  stand(keys.stored);
  std::ranges::for_each(keys.stored.retired(), stand);
  replace_file(options.folder / "address", keys.stored.address() + '\n');
  log_line("sending members on to " + follow(keys, keys.stored.successor()).stored.address());
  loop.run();
}

void run_witness(const ServerOptions& options, const Credentials& keys, const FolderLock& lock) {
  const std::optional<pb::ClusterFile> file = failover::load_cluster(options.folder);
  if (!file)
    fail("{} is missing; move its folder aside, and add this witness again",
         (options.folder / "cluster").string());
  const LogScope logging(options.log);
  link::Loop loop;
  const link::LockWatch lock_watch(loop, lock, [&] { loop.stop(); });
  const failover::Cluster cluster(loop, options.folder, *file, keys, {},
                                  {.on_end = [&](bool) { loop.stop(); }});
  loop.on_signals({SIGTERM, SIGINT}, [&](int) { loop.stop(); });
  loop.run();
}

}  // namespace

void run_server(const ServerOptions& options) {
  recycle_freed_memory();
  link::raise_descriptor_limit();
  const Credentials keys = load_credentials(options.folder / "coordinator.key");
  if (keys.stored.has_successor()) return point_to_new_machine(options, keys);
  const FolderLock lock(options.folder);
  if (keys.self.role == pb::ROLE_WITNESS_INVITATION) return run_witness(options, keys, lock);
  while (Server(options, keys, lock).run()) {
  }
}

}  // namespace warmgrid::coordinator
