#include "peer/core/core.hpp"

#include "peer/core/effects/address_book.hpp"
#include "peer/core/environment_parts.hpp"
#include "peer/core/frame_verifier.hpp"
#include "peer/core/held_shards.hpp"
#include "peer/core/job_slots.hpp"
#include "protocol/trust/uplink.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration leaving_patience = 10s;
constexpr Duration progress_period = 250ms;

}  // namespace

class Core::Impl {
 public:
  Impl(const Credentials& credentials, const Startup& startup)
      : keys_(credentials),
        facts_(startup.facts),
        revoked_(credentials.grid),
        uplink_(credentials, pb::Hello::PEER, startup.entropy),
        gate_(credentials, startup.check_signature),
        addresses_(credentials.grid, startup.check_signature),
        reports_(out_, relaying_, startup.folder),
        values_(credentials.link.key, startup.entropy, addresses_, reports_, out_),
        cache_(startup, reports_, out_),
        checks_(slice_, reports_, values_, out_, startup.entropy),
        inventory_(startup.inventory, slice_, cache_, reports_, out_),
        pool_(credentials.grid, revoked_, startup.founder_only,
              {slice_, cache_, reports_, values_, checks_, out_, facts_}),
        slots_(keys_, revoked_, startup, facts_, reports_, out_) {
    revoked_.add_valid(startup.revocations);
    on(event::Paused{startup.paused}, {});
  }

  [[nodiscard]] std::uint64_t shard_bytes() const { return cache_.bytes(); }
  [[nodiscard]] Activity activity() const {
    std::vector<Activity::Running> running = pool_.running();
    slots_.add_to(running);
    return {uplink_.is_up(),       std::move(running),       cache_.count(), cache_.bytes(),
            reports_.tasks_done(), reports_.bytes_fetched(), standing_};
  }

  void handle(const Event& event, Time now) {
    reports_.set_time(now);
    std::visit(
        [&](const auto& kind) {
          if constexpr (requires { pool_.on(kind, now); })
            pool_.on(kind, now);
          else if constexpr (requires { slots_.on(kind, now); })
            slots_.on(kind, now);
          else if constexpr (requires { shards_.on(kind, now); })
            shards_.on(kind, now);
          else if constexpr (requires { parts_.on(kind); })
            parts_.on(kind);
          else if constexpr (requires { relaying_.on(kind); })
            relaying_.on(kind);
          else
            on(kind, now);
        },
        event);
  }

  void check_invariants() const {
    cache_.check_invariants();
    slots_.check_invariants();
  }

  Output flush(Time now) {
    reports_.set_time(now);
    const Uplink::Due due = uplink_.poll(now);
    if (due == Uplink::Due::redial) hang_up("the coordinator has fallen silent", now);
    if (due == Uplink::Due::heartbeat) reports_.heartbeat();
    if (leave_by_ != never) checks_.check_all();
    if (out_.is_due(leave_by_, now) || (dismissed_ && checks_.is_idle())) exit({});
    pool_.flush(now);
    if (!pool_.is_paused()) cache_.flush(now);
    checks_.flush(now);
    inventory_.flush(now);
    slots_.flush(uplink_.is_up(), now);
    reports_.flush();
    out_.wake_at = std::min(out_.wake_at, uplink_.wake_at());
    return std::exchange(out_, {});
  }

 private:
  void exit(action::Exit how) {
    inventory_.save();
    reports_.hurry_vitals();
    reports_.flush();
    out_.add(std::move(how));
  }

  void hang_up(const std::string& why, Time now) {
    out_.add(action::Log{why});
    uplink_.on_lost();
    on(event::Lost{}, now);
    out_.add(action::Redial{});
  }

  [[nodiscard]] pb::Signed sign_address(const std::string& host, std::uint32_t port) const {
    pb::PeerAddress address;
    address.set_host(host);
    address.set_port(port);
    return keys_.signer.sign(keys_.grid, Purpose::address, address.SerializeAsString());
  }

  // Only the coordinator's word says that it is ours, and that must not send others into their private
  // networks.
  void report_outer_address() {
    const HostKind kind = kind_of_host(seen_host_);
    if (uplink_.is_up() && std::ranges::count(connection_.hosts, seen_host_) == 0 &&
        (kind == HostKind::global || (kind == HostKind::private_network && connection_.by_private_network)))
      reports_.outer_address(sign_address(seen_host_, mapped_port_));
  }

  void on(const event::PortMapped& mapped, Time) {
    mapped_port_ = mapped.port;
    report_outer_address();
  }

  void on(const event::Met& met, Time) { reports_.meeting(met.has_connected); }

  void on(const event::Connected& connected, Time now) {
    addresses_.start_over(connected.by_loopback);
    pb::PeerHello hello;
    *hello.mutable_revocations() = revoked_.lists();
    for (const std::string& host : connected.hosts)
      *hello.add_addresses() = sign_address(host, facts_.transfer_port());
    connection_ = connected;
    *hello.mutable_facts() = facts_;
    *hello.mutable_vitals() = reports_.vitals();
    cache_.describe(hello);
    parts_.describe(hello);
    slots_.describe(hello);
    out_.add(action::Send{uplink_.hello(hello.SerializeAsString(), now)});
    reports_.start_over(true);
  }

  void on(const event::Lost&, Time now) {
    if (uplink_.is_up()) out_.add(action::Log{"lost the coordinator"});
    uplink_.on_lost();
    reports_.start_over(false);
    values_.on_connection_lost();
    checks_.on_connection_lost();
    pool_.on_connection_lost(now);
    std::erase_if(out_.actions,
                  [](const Action& action) { return std::holds_alternative<action::Send>(action); });
    if (leave_by_ != never) leave_by_ = now;
  }

  void on(const event::Paused& paused, Time) {
    const std::string reason = reports_.redacted(paused.reason);
    pool_.set_paused(reason);
    if (pool_.is_paused()) slots_.lose_all("it is paused: " + reason);
    reports_.vitals().set_paused(reason);
    reports_.hurry_vitals();
  }

  // The coordinator learns the new figures from the next hello.
  void on(const event::Budgeted& budget, Time now) {
    facts_.set_cpus(budget.cpus);
    facts_.set_memory(budget.memory);
    facts_.set_disk(budget.disk);
    if (budget.features) facts_.mutable_features()->Assign(budget.features->begin(), budget.features->end());
    pool_.restart_workers();
    slots_.lose_all("its owner changed its limits");
    for (const Hash& blob : cache_.set_budget(std::min(budget.memory, budget.disk))) shards_.drop(blob);
    hang_up("joining again, with new limits", now);
  }

  void on(const event::AskedToLeave& asked, Time now) {
    // Asked twice, it goes at once.
    leave_by_ = uplink_.is_up() && leave_by_ == never ? now + leaving_patience : now;
    reports_.leaving(asked.for_good);
    slots_.lose_all("it was shut down");
  }

  void on_welcome(std::string_view bytes, Time now) {
    const auto welcome = uplink_.read_welcome(bytes, now);
    if (!welcome)
      return hang_up("refused a welcome that the coordinator did not sign for this connection", now);
    if (welcome->has_successor()) return exit({.successor = welcome->successor(), .start_again = true});
    if (uplink_.is_outdated()) return exit({.start_again = true});
    // Either end may be upgraded at any time. The uplink redials when its hello has gone unanswered for long
    // enough.
    if (!uplink_.is_up() && welcome->protocol() != protocol_version)
      return out_.add(action::Refused{printable(welcome->refusal())});
    if (!uplink_.is_up()) return exit({printable(welcome->refusal())});
    checks_.on_welcome(now);
    inventory_.on_welcome(welcome->era());
    gate_.on_welcome(*welcome);
    relaying_.on_welcome(*welcome);
    standing_.clear();
    seen_host_ = welcome->seen_host();
    report_outer_address();
    slice_.unconfirm();
    out_.add(action::Welcomed{static_cast<std::uint16_t>(welcome->transfer_port()), welcome->version()});
    out_.add(action::Log{"joined the grid"});
  }

  // The coordinator sizes its patience by this, and need hear only of a real change.
  void report_round_trip() {
    const Duration measured = std::min<Duration>(uplink_.round_trip(), 1min);
    if (std::chrono::abs(measured - reported_round_trip_) < 1ms + reported_round_trip_ / 8) return;
    reported_round_trip_ = measured;
    reports_.vitals().set_round_trip_micros(static_cast<std::uint32_t>(measured / 1us));
    reports_.hurry_vitals();
  }

  void on(const event::Received& received, Time now) {
    if (uplink_.is_greeting()) return on_welcome(received.bytes, now);
    if (!uplink_.is_up()) return;
    unix_time_ = received.unix_time;
    pb::ToPeer message;
    if (!parse(message, received.bytes)) return hang_up("refused a malformed message", now);
    uplink_.on_message();
    if (message.heartbeat()) {
      uplink_.on_heartbeat_echo(now);
      report_round_trip();
    }
    reports_.on_receipts(message.receipts());
    if (message.has_frame()) {
      InArena<pb::Frame> room;
      pb::Frame& frame = *room;
      const std::string_view problem = gate_.open(message.frame(), frame);
      if (!problem.empty()) return hang_up("refused a frame: " + std::string(problem), now);
      if (message.is_for_children() && frame.tree_number() != 0) {
        relaying_.pass_down(received.bytes);
        is_catching_up_ |= relaying_.has_relay() && !gate_.is_excepted(frame);
      }
      apply(frame, false, now);
      apply_relayed(now);
    }
    // A copy that a probe follows is one that the relay has not delivered in time.
    if (!message.has_frame() && std::exchange(is_catching_up_, false) && !message.probes().empty() &&
        message.probes(0) != 0)
      relaying_.on_missed_frame();
    for (const pb::Position& position : message.reached()) reports_.on_reached(position);
    for (const std::uint64_t grant : message.probes()) pool_.probe(GrantId{grant}, now);
  }

  void on(const event::FromChild& message, Time now) { relaying_.on(message, now); }

  void on(const event::FromRelay& received, Time now) {
    pb::ToPeer message;
    if (!uplink_.is_up() || !relaying_.has_relay() || !parse(message, received.bytes)) return;
    is_catching_up_ = false;
    relaying_.on_relay_frame();
    gate_.on_relayed(message.frame());
    if (!apply_relayed(now)) relaying_.spare_relay_the_wait();
  }

  // Returns whether there was any.
  bool apply_relayed(Time now) {
    bool has_any = false;
    for (; std::optional<pb::Frame> frame = gate_.take_relayed(); has_any = true) apply(*frame, true, now);
    return has_any;
  }

  void apply(pb::Frame& frame, bool is_from_relay, Time now) {
    const auto has_tasks = [&](const pb::Run& run) {
      const Slice::Version* version = slice_.version(VersionId{run.version()});
      return run.to().empty() && version != nullptr && !version->served.empty();
    };
    if (frame.tree_number() != 0)
      relaying_.on_tree_frame(frame, is_from_relay, std::ranges::any_of(frame.runs(), has_tasks));
    for (const pb::Change& change : frame.changes()) apply(change, now);
    for (const pb::Cancel& cancel : frame.cancels()) pool_.cancel(cancel, now);
    for (pb::Run& run : *frame.mutable_runs()) {
      if (!gate_.may_fold(run)) run.clear_fold();
      if (gate_.is_addressed(run)) pool_.run(run, now);
    }
    for (pb::Segment& segment : *frame.mutable_segments()) slots_.on_segment(segment);
  }

  void apply(const pb::Change& change, Time now) {
    switch (change.kind_case()) {
      case pb::Change::kIntroduce:
        return addresses_.add(change.introduce(), revoked_);
      case pb::Change::kRelay:
        gate_.forget_relayed();
        return relaying_.set_relay(pool_.is_paused() ? nullptr : addresses_.find(change.relay()));
      case pb::Change::kAddChild:
        return relaying_.set_child(LinkKey::from(change.add_child()).value_or(LinkKey{}), true);
      case pb::Change::kRemoveChild:
        return relaying_.set_child(LinkKey::from(change.remove_child()).value_or(LinkKey{}), false);
      case pb::Change::kMeet:
        if (const link::Endpoint* caller = addresses_.find(change.meet());
            caller != nullptr && !pool_.is_paused())
          out_.add(action::Meet{*caller});
        return;
      case pb::Change::kLink:
        return slots_.link(change.link(), addresses_.find(change.link().link_key()));
      case pb::Change::kValue:
        return pool_.on_value_order(change.value(), now);
      case pb::Change::kCheckShards:
        return checks_.check_for(change.check_shards());
      case pb::Change::kForgetOrphan:
        for (const Hash& blob : inventory_.forget_orphan(Hash::from(change.forget_orphan()).value_or(Hash{})))
          shards_.drop(blob);
        return;
      case pb::Change::kOpenVersion:
        return shards_.open(change.open_version());
      case pb::Change::kCloseVersion:
        return shards_.prune([&](VersionId id, bool) { return raw(id) == change.close_version(); });
      case pb::Change::kSliceComplete:
        inventory_.on_slice_complete();
        return shards_.prune([](VersionId, bool confirmed) { return !confirmed; });
      case pb::Change::kServe:
        return slice_.serve(change.serve());
      case pb::Change::kOpenGrant:
        return pool_.open_grant(change.open_grant(), now);
      case pb::Change::kCloseGrant:
        return pool_.close_grant(GrantId{change.close_grant()}, now);
      case pb::Change::kAddShard:
        return shards_.add(change.add_shard());
      case pb::Change::kFetch:
        if (const auto blob = BlobRef::from(change.fetch().blob()))
          cache_.fetch(*blob, addresses_.holders_in(change.fetch()));
        return;
      case pb::Change::kFetchPart:
        if (const auto part = BlobRef::from(change.fetch_part().blob()))
          out_.add(action::FetchPart{part->hash, addresses_.holders_in(change.fetch_part())});
        return;
      case pb::Change::kDrop:
        if (const auto blob = Hash::from(change.drop()))
          inventory_.keeps(*blob) ? shards_.erase_shards(*blob) : shards_.drop(*blob);
        return;
      case pb::Change::kPermit:
        return permit(change.permit());
      case pb::Change::kRestore:
        if (const auto blob = Hash::from(change.restore()); blob && cache_.has(*blob))
          out_.add(action::Restore{*blob});
        return;
      case pb::Change::kRevocations:
        return revoke(change.revocations(), now);
      case pb::Change::kLaunch:
        return slots_.launch(change.launch(), unix_time_,
                             leave_by_ != never  ? "it was shut down"
                             : pool_.is_paused() ? "it is paused: " + pool_.pause()
                                                 : "");
      case pb::Change::kVacate:
        return slots_.vacate(slot_of(change.vacate()));
      case pb::Change::kStanding:
        standing_ = change.standing().substr(0, 32);
        return;
      case pb::Change::kDiagnostic:
        return change.diagnostic().has_peek() ? slots_.peek(change.diagnostic())
                                              : run_diagnostic(change.diagnostic());
      case pb::Change::kState:
        return pool_.on_state_news(change.state(), now);
      case pb::Change::kJobSignal:
        return slots_.pass_on(change.job_signal());
      case pb::Change::kDismiss:
        dismissed_ = leave_by_ != never;
        return;
      case pb::Change::KIND_NOT_SET:
        return;
    }
  }

  void revoke(const pb::Revocations& list, Time now) {
    try {
      if (!revoked_.add(list)) return;
    } catch (const Error& error) {
      return out_.add(action::Log{error.what()});
    }
    out_.add(action::Save{revocations_file, revoked_.lists().SerializeAsString()});
    pool_.on_revocations(now);
    slots_.on_revocations();
  }

  void run_diagnostic(const pb::DiagnosticRequest& diagnostic) {
    const pb::PingPong& game = diagnostic.ping_pong();
    const link::Endpoint* partner = addresses_.find(game.link_key());
    pb::DiagnosticReport refusal;
    refusal.set_id(diagnostic.id());
    if (!game.link_key().empty() && partner == nullptr)
      refusal.set_error("the other peer has signed no address that it may dial");
    if (pool_.is_paused() && (!game.link_key().empty() || game.bytes() > 0))
      refusal.set_error("it is paused");
    if (!refusal.error().empty()) return reports_.diagnostic_report(refusal);
    out_.add(action::RunDiagnostic{diagnostic, partner != nullptr ? std::optional(*partner) : std::nullopt});
  }

  void permit(const pb::Change::Permit& permit) {
    const auto blob = Hash::from(permit.hash());
    const auto reader = LinkKey::from(permit.link_key());
    // So that its connection is still good in the next round.
    if (blob && reader && values_.has(*blob)) out_.add(action::Permit{Hash{}, *reader});
    if (blob && reader && (values_.has(*blob) || cache_.has(*blob) || parts_.has(*blob) || *blob == Hash{}))
      out_.add(action::Permit{*blob, *reader});
  }

  void on(const event::BlobChecked& checked, Time now) { checks_.on(checked, now); }

  void on(const event::FetchFailed& failed, Time now) {
    out_.add(action::Log{"cannot fetch a shard yet: " + failed.cause});
    cache_.on_fetch_failed(failed.blob, now);
  }

  void on(const event::FetchProgress& progress, Time now) {
    if (now >= progress_told_ + progress_period) {
      progress_told_ = now;
      reports_.hurry_vitals();
    }
    pb::Vitals& vitals = reports_.vitals();
    vitals.set_bytes_fetched(vitals.bytes_fetched() + progress.bytes);
  }

  void on(const event::BlobNotStored& failed, Time) {
    cache_.on_lost(failed.blob, pb::Holding::NOT_STORED, failed.cause);
  }
  void on(const event::Throttled& line, Time) {
    reports_.vitals().set_throttled(line.throttled);
    reports_.hurry_vitals();
  }
  void on(const event::Measured& measured, Time) {
    reports_.vitals().set_cpu_micros(measured.cpu / 1us);
    reports_.vitals().set_worker_memory(measured.memory);
    if (measured.read_disk) checks_.check_all();
  }
  void on(const event::DiagnosticDone& done, Time) { reports_.diagnostic_report(done.report); }
  void on(const event::BlobCold& cold, Time now) { cache_.on_cold(cold.blob, now); }
  void on(const event::BlobRemoved& removed, Time) { cache_.on_removed(removed.blob); }
  void on(const event::Uploaded& uploaded, Time) { reports_.on_uploaded(uploaded); }

  Credentials keys_;
  pb::PeerFacts facts_;
  RevocationSet revoked_;
  Output out_;
  Uplink uplink_;
  FrameVerifier gate_;
  AddressBook addresses_;
  Relaying relaying_{out_};
  ReportQueue reports_;
  ValueExchange values_;
  EnvironmentParts parts_{reports_};
  Slice slice_;
  ShardCache cache_;
  ShardChecks checks_;
  Inventory inventory_;
  WorkerPool pool_;
  HeldShards shards_{{slice_, cache_, checks_, inventory_, pool_, values_}};
  Slots slots_;
  event::Connected connection_;
  std::string seen_host_;
  std::uint16_t mapped_port_ = 0;
  Time progress_told_;
  std::int64_t unix_time_ = 0;
  Time leave_by_ = never;
  bool dismissed_ = false;
  bool is_catching_up_ = false;
  std::string standing_;
  Duration reported_round_trip_{};
};

Core::Core(const Credentials& credentials, const Startup& startup)
    : impl_(std::make_unique<Impl>(credentials, startup)) {}
Core::~Core() = default;
void Core::handle(const Event& event, Time now) { impl_->handle(event, now); }
std::uint64_t Core::shard_bytes() const { return impl_->shard_bytes(); }
Activity Core::activity() const { return impl_->activity(); }
void Core::check_invariants() const { impl_->check_invariants(); }
Output Core::flush(Time now) { return impl_->flush(now); }

}  // namespace warmgrid::peer
