#include "peer/core/core.hpp"

#include "peer/core/crew.hpp"
#include "peer/core/frame_gate.hpp"
#include "peer/core/seats.hpp"
#include "protocol/uplink.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration leaving_patience = 10s;

std::vector<link::Endpoint> holders_of(const pb::Change::Fetch& fetch) {
  std::vector<link::Endpoint> holders;
  for (const pb::Source& source : fetch.sources()) {
    if (const auto key = LinkKey::from(source.link_key())) {
      holders.push_back({{source.host(), static_cast<std::uint16_t>(source.port())}, *key});
    }
  }
  return holders;
}

}  // namespace

class Core::Impl {
 public:
  Impl(const Credentials& credentials, const Startup& startup)
      : facts_(startup.facts),
        uplink_(credentials, pb::Hello::PEER, startup.entropy),
        gate_(credentials, startup.check_signature),
        cache_(startup, reports_, out_),
        crew_(credentials.grid, {slice_, cache_, reports_, out_, facts_}),
        seats_(credentials.grid, reports_, out_) {
    on(event::Paused{startup.paused}, {});
  }

  [[nodiscard]] std::uint64_t shard_bytes() const { return cache_.bytes(); }
  [[nodiscard]] Activity activity() const {
    std::vector<Activity::Running> running = crew_.running();
    seats_.add_to(running);
    return {uplink_.is_up(),       std::move(running),       cache_.count(), cache_.bytes(),
            reports_.tasks_done(), reports_.bytes_fetched(), standing_};
  }

  void handle(const Event& event, Time now) {
    std::visit(
        [&](const auto& kind) {
          if constexpr (requires { crew_.on(kind, now); })
            crew_.on(kind, now);
          else if constexpr (requires { seats_.on(kind, now); })
            seats_.on(kind, now);
          else
            on(kind, now);
        },
        event);
  }

  Output flush(Time now) {
    const Uplink::Due due = uplink_.poll(now);
    if (due == Uplink::Due::redial) hang_up("the coordinator has fallen silent", now);
    if (due == Uplink::Due::heartbeat) reports_.heartbeat();
    if (out_.is_due(leave_by_, now)) out_.add(action::Exit{});
    crew_.flush(now);
    if (!crew_.is_paused()) cache_.flush(now);
    seats_.flush(uplink_.is_up(), now);
    reports_.flush(now);
    out_.wake_at = std::min(out_.wake_at, uplink_.wake_at());
    return std::exchange(out_, {});
  }

 private:
  void hang_up(const std::string& why, Time now) {
    out_.add(action::Log{why});
    uplink_.on_lost();
    on(event::Lost{}, now);
    out_.add(action::Redial{});
  }

  void on(const event::Connected&, Time now) {
    pb::PeerHello hello;
    *hello.mutable_facts() = facts_;
    *hello.mutable_vitals() = reports_.vitals();
    cache_.describe(hello);
    seats_.describe(hello);
    out_.add(action::Send{uplink_.hello(hello.SerializeAsString(), now)});
    reports_.start_over(true);
  }

  void on(const event::Lost&, Time now) {
    if (uplink_.is_up()) out_.add(action::Log{"lost the coordinator"});
    uplink_.on_lost();
    reports_.start_over(false);
    crew_.on_connection_lost(now);
    std::erase_if(out_.actions,
                  [](const Action& action) { return std::holds_alternative<action::Send>(action); });
    if (leave_by_ != never) leave_by_ = now;
  }

  void on(const event::Paused& paused, Time) {
    crew_.set_paused(paused.reason);
    if (crew_.is_paused()) seats_.lose_all("it is paused: " + paused.reason);
    reports_.vitals().set_paused(paused.reason);
    reports_.hurry();
  }

  // The coordinator learns the new figures from the next hello.
  void on(const event::Budgeted& budget, Time now) {
    facts_.set_cpus(budget.cpus);
    facts_.set_memory(budget.memory);
    facts_.set_disk(budget.disk);
    if (budget.features) facts_.mutable_features()->Assign(budget.features->begin(), budget.features->end());
    crew_.restart_workers();
    seats_.lose_all("its owner changed its limits");
    for (const Hash& blob : cache_.set_budget(std::min(budget.memory, budget.disk))) drop(blob);
    hang_up("joining again, with new limits", now);
  }

  void on(const event::AskedToLeave& asked, Time now) {
    // Asked twice, it goes at once.
    leave_by_ = uplink_.is_up() && leave_by_ == never ? now + leaving_patience : now;
    reports_.leaving(asked.for_good);
    seats_.lose_all("it was shut down");
  }

  void on_welcome(std::string_view bytes, Time now) {
    const auto welcome = uplink_.read_welcome(bytes, now);
    if (!welcome)
      return hang_up("refused a welcome that the coordinator did not sign for this connection", now);
    if (welcome->has_successor())
      return out_.add(action::Exit{.successor = welcome->successor(), .start_again = true});
    if (uplink_.is_outdated()) return out_.add(action::Exit{.start_again = true});
    if (!welcome->refusal().empty()) return out_.add(action::Exit{printable(welcome->refusal())});
    gate_.on_welcome(*welcome);
    standing_.clear();
    slice_.unconfirm();
    out_.add(action::Welcomed{static_cast<std::uint16_t>(welcome->transfer_port())});
    out_.add(action::Log{"joined the grid"});
  }

  // The coordinator sizes its patience by this, and need hear only of a real change.
  void report_round_trip() {
    const Duration measured = std::min<Duration>(uplink_.round_trip(), 1min);
    if (std::chrono::abs(measured - reported_round_trip_) < 1ms + reported_round_trip_ / 8) return;
    reported_round_trip_ = measured;
    reports_.vitals().set_round_trip_micros(static_cast<std::uint32_t>(measured / 1us));
    reports_.hurry();
  }

  void on(const event::Received& received, Time now) {
    if (uplink_.is_greeting()) return on_welcome(received.bytes, now);
    if (!uplink_.is_up()) return;
    pb::ToPeer message;
    if (!parse(message, received.bytes)) return hang_up("refused a malformed message", now);
    uplink_.on_message();
    if (message.heartbeat()) {
      uplink_.on_heartbeat_echo(now);
      report_round_trip();
    }
    reports_.on_acknowledged(message.acknowledged_bytes());
    if (message.has_frame()) {
      InArena<pb::Frame> room;
      pb::Frame& frame = *room;
      const std::string_view problem = gate_.open(message.frame(), frame);
      if (!problem.empty()) return hang_up("refused a frame: " + std::string(problem), now);
      for (const pb::Change& change : frame.changes()) apply(change, now);
      for (const pb::Cancel& cancel : frame.cancels()) crew_.cancel(cancel, now);
      for (const pb::Run& run : frame.runs()) crew_.run(run, now);
      for (pb::Parcel& parcel : *frame.mutable_parcels()) seats_.on_parcel(parcel);
    }
    for (const std::uint64_t grant : message.probes()) crew_.probe(GrantId{grant}, now);
  }

  void apply(const pb::Change& change, Time now) {
    switch (change.kind_case()) {
      case pb::Change::kOpenVersion:
        return slice_.open(change.open_version());
      case pb::Change::kCloseVersion:
        return prune([&](VersionId id, bool) { return raw(id) == change.close_version(); });
      case pb::Change::kSliceComplete:
        return prune([](VersionId, bool confirmed) { return !confirmed; });
      case pb::Change::kServe:
        return slice_.serve(change.serve());
      case pb::Change::kOpenGrant:
        return crew_.open_grant(change.open_grant(), now);
      case pb::Change::kCloseGrant:
        return crew_.close_grant(GrantId{change.close_grant()}, now);
      case pb::Change::kAddShard:
        if (const auto key = slice_.add(change.add_shard())) crew_.offer(*key);
        return;
      case pb::Change::kFetch:
        if (const auto blob = BlobRef::from(change.fetch().blob()))
          cache_.fetch(*blob, holders_of(change.fetch()));
        return;
      case pb::Change::kDrop:
        if (const auto blob = Hash::from(change.drop())) drop(*blob);
        return;
      case pb::Change::kPermit:
        return permit(change.permit());
      case pb::Change::kRestore:
        if (const auto blob = Hash::from(change.restore()); blob && cache_.has(*blob))
          out_.add(action::Restore{*blob});
        return;
      case pb::Change::kRevocations:
        crew_.on_revocations(change.revocations(), now);
        return seats_.on_revocations(crew_.revoked());
      case pb::Change::kLaunch:
        return seats_.launch(change.launch(), crew_.revoked(),
                             leave_by_ != never  ? "it was shut down"
                             : crew_.is_paused() ? "it is paused: " + crew_.pause()
                                                 : "");
      case pb::Change::kVacate:
        return seats_.vacate(seat_of(change.vacate()));
      case pb::Change::kStanding:
        standing_ = change.standing().substr(0, 32);
        return;
      case pb::Change::kErrand:
        if (change.errand().has_peek()) return seats_.peek(change.errand());
        return out_.add(action::RunErrand{change.errand()});
      case pb::Change::kState:
        return crew_.on_state_news(change.state(), now);
      case pb::Change::kNudge:
        return seats_.nudge(change.nudge());
      case pb::Change::kDismiss:
        if (leave_by_ != never) leave_by_ = now;
        return;
      case pb::Change::KIND_NOT_SET:
        return;
    }
  }

  void permit(const pb::Change::Permit& permit) {
    const auto blob = Hash::from(permit.hash());
    const auto reader = LinkKey::from(permit.link_key());
    if (blob && reader && (cache_.has(*blob) || *blob == Hash{})) out_.add(action::Permit{*blob, *reader});
  }

  void erase_shard(ShardKey key) {
    crew_.retract(key);
    slice_.erase(key);
  }

  // Takes out of the slice the versions and shards for which `is_stale(version, confirmed)` holds.
  template <class IsStale>
  void prune(IsStale is_stale) {
    std::vector<ShardKey> shards;
    std::vector<VersionId> versions;
    for (const auto& [id, version] : slice_.versions()) {
      if (is_stale(id, version.confirmed)) versions.push_back(id);
      for (const auto& [index, shard] : version.shards) {
        if (is_stale(id, version.confirmed && shard.confirmed)) shards.push_back({id, index});
      }
    }
    for (const ShardKey key : shards) erase_shard(key);
    for (const VersionId id : versions) slice_.close(id);
  }

  void drop(const Hash& blob) {
    for (const ShardKey key : std::set(slice_.uses(blob))) erase_shard(key);
    cache_.drop(blob);
  }

  void on(const event::BlobReady& ready, Time now) {
    if (!cache_.on_ready(ready, now)) return;
    for (const ShardKey key : slice_.uses(ready.blob.hash)) crew_.offer(key);
    crew_.check_prepared(ready.blob.hash);
  }

  void on(const event::BlobDamaged& damaged, Time) {
    if (!cache_.on_lost(damaged.blob, pb::Holding::DAMAGED, damaged.cause)) return;
    for (const ShardKey key : slice_.uses(damaged.blob)) crew_.retract(key);
  }

  void on(const event::FetchFailed& failed, Time now) {
    out_.add(action::Log{"cannot fetch a shard yet: " + failed.cause});
    cache_.on_fetch_failed(failed.blob, now);
  }

  void on(const event::FetchProgress& progress, Time) {
    pb::Vitals& vitals = reports_.vitals();
    vitals.set_bytes_fetched(vitals.bytes_fetched() + progress.bytes);
  }

  void on(const event::BlobNotStored& failed, Time) {
    cache_.on_lost(failed.blob, pb::Holding::NOT_STORED, failed.cause);
  }
  void on(const event::Throttled& line, Time) {
    reports_.vitals().set_throttled(line.throttled);
    reports_.hurry();
  }
  void on(const event::Measured& measured, Time) {
    reports_.vitals().set_cpu_micros(measured.cpu / 1us);
    reports_.vitals().set_worker_memory(measured.memory);
  }
  void on(const event::ErrandDone& done, Time) { reports_.errand_report(done.report); }
  void on(const event::BlobCold& cold, Time now) { cache_.on_cold(cold.blob, now); }
  void on(const event::BlobRemoved& removed, Time) { cache_.on_removed(removed.blob); }
  void on(const event::Uploaded& uploaded, Time) { reports_.on_uploaded(uploaded); }

  pb::PeerFacts facts_;
  Output out_;
  Uplink uplink_;
  FrameGate gate_;
  Reports reports_{out_};
  Slice slice_;
  Cache cache_;
  Crew crew_;
  Seats seats_;
  Time leave_by_ = never;
  std::string standing_;
  Duration reported_round_trip_{};
};

Core::Core(const Credentials& credentials, const Startup& startup)
    : impl_(std::make_unique<Impl>(credentials, startup)) {}
Core::~Core() = default;
void Core::handle(const Event& event, Time now) { impl_->handle(event, now); }
std::uint64_t Core::shard_bytes() const { return impl_->shard_bytes(); }
Activity Core::activity() const { return impl_->activity(); }
Output Core::flush(Time now) { return impl_->flush(now); }

}  // namespace warmgrid::peer
