#include "coordinator/core/state/states.hpp"

#include "base/errors.hpp"
#include "protocol/messages/messages.hpp"

namespace warmgrid::coordinator {
namespace {

constexpr std::size_t most_states = 1024;
// A snapshot is taken after this many updates, this much of them, or this long.
constexpr std::uint64_t updates_per_snapshot = 1000;
constexpr std::uint64_t weight_per_snapshot = 8 * MiB;
constexpr Duration snapshot_period = 1min;
constexpr int snapshot_rest = 4;  // times as long as the last one took
constexpr std::uint64_t most_log_weight = 64 * MiB;

std::string writer_name(const Session& session, RequestNumber call) {
  return session.key.second.str() + std::to_string(raw(call));
}

[[noreturn]] void refuse_lost_state() {
  fail("the state has been opened again or removed; only the latest to open it may use it");
}

}  // namespace

States::States(const SigningKey& grid, const Records& catalog, Datasets& datasets, Parts parts, Time now)
    : grid_(grid), datasets_(datasets), the_(parts) {
  if (catalog.contains("states")) last_id_ = StateId{catalog_number(catalog.at("states"))};
  for_each_record(catalog, "state/", [&](const std::string& number, const std::string& value) {
    pb::StateRecord record;
    if (!parse(record, value)) fail("the catalog's state {} is malformed", number);
    const StateId id{catalog_number(number)};
    const Version* data = datasets.find(VersionId{record.version()});
    const auto log = data != nullptr
                         ? add(id, record, *data, now).log
                         : std::make_shared<StateLog>(id, record, SigningKey{}, limits::shards_per_dataset,
                                                      the_.journal, the_.origin);
    log->load(catalog);
    if (data == nullptr) return log->erase({});
    log->set_shards(data->blobs.size());
    State& state = states_.at(id);
    hold_app(state, record);
    place_copies(id, state);
    std::ranges::fill(state.reached, std::max(log->reached(), log->base()));
    state.stable = log->base();
    state.kept_until = now + OriginBlobs::resume_period;
  });
}

States::State& States::add(StateId id, const pb::StateRecord& record, const Version& data, Time now) {
  busy_.insert(id);
  const Grant owner = verify_grant(grid_, record.owner());
  return states_
      .emplace(id, State{.data = data,
                         .owner = owner,
                         .log = std::make_shared<StateLog>(id, record, owner.user.signing_key,
                                                           data.blobs.size(), the_.journal, the_.origin),
                         .replicator = {id, data, the_.members, the_.replicas},
                         .reached = std::vector<std::uint64_t>(data.blobs.size()),
                         .trimmed = now})
      .first->second;
}

// In place of the one before it. A logged update needs its app, whether or not a driver is left.
void States::hold_app(State& state, const pb::StateRecord& record) {
  std::vector<Hash> blobs{state.owner.app.hash};
  for (const pb::BlobRef& part : record.parts()) {
    if (const auto blob = BlobRef::from(part)) blobs.push_back(blob->hash);
  }
  for (const Hash& blob : blobs) the_.origin.hold_for(blob, state.owner.user.signing_key);
  for (const Hash& blob : std::exchange(state.app_blobs, blobs)) the_.origin.release(blob);
}

std::optional<StateId> States::named(const Identity& user, const pb::Call::OpenState& open) const {
  const Version* data = datasets_.find(VersionId{open.version()});
  return data != nullptr ? inherited(user.signing_key, open.name(), *data) : std::nullopt;
}

std::optional<StateId> States::held_by(const Session& session, RequestNumber call) const {
  const auto request = session.requests.find(call);
  if (request == session.requests.end() || !request->second.state) return std::nullopt;
  const auto state = states_.find(*request->second.state);
  return state != states_.end() && state->second.log->record().writer() == writer_name(session, call)
             ? request->second.state
             : std::nullopt;
}

// The version belongs to no dataset, so no worker sees it. Its id follows from its content, as peers keep ids
// across restarts.
void States::place_copies(StateId id, State& state) {
  auto next = std::make_unique<Version>(Version{.blobs = state.log->snapshot_blobs()});
  next->record.set_replicas(1);
  next->record.set_is_private(true);
  next->record.set_owner(state.owner.user.signing_key.str());
  for (const BlobRef& blob : next->blobs)
    blob.write_to(*next->record.mutable_manifest()->add_shards()->mutable_blob());
  next->id =
      VersionId{hash_of(std::to_string(raw(id)) + next->record.SerializeAsString()).prefix() | 1ULL << 63U};
  if (state.copies && state.copies->id == next->id) return;
  if (next->blobs.empty()) next.reset();
  if (next) the_.replicas.add_version(*next, state.log->trims() > 0);
  if (state.copies) the_.replicas.remove_version(*state.copies);
  state.copies = std::move(next);
}

// Or no peer has room for those that are lacking.
bool States::has_copies(const State& state) {
  return !state.copies || std::ranges::none_of(state.copies->blobs, [&](const BlobRef& blob) {
    const auto& holders = the_.replicas.at(blob.hash).holders;
    return std::ranges::none_of(holders, [](const Holder& holder) { return holder.copy >= Copy::stored; }) &&
           (!holders.empty() || the_.replicas.unplaced().contains(blob.hash));
  });
}

bool States::works_for(PeerId peer, const SigningKey& user) const {
  return std::ranges::any_of(busy_, [&](StateId id) {
    return states_.at(id).owner.user.signing_key == user && states_.at(id).replicator.tells(peer);
  });
}

bool States::has_snapshot_of(State& state, std::uint64_t version, std::optional<std::uint64_t>& since) {
  if (state.log->base() >= version && state.log->is_whole()) return has_copies(state);
  if (!since) since = state.polls_ended;
  if (state.polls_ended > *since && !state.problem.empty())
    fail("the state \"{}\" has no new snapshot, since {}", state.log->record().name(), state.problem);
  state.wanted = std::max(state.wanted, version);
  return false;
}

bool States::open(const Session& session, RequestNumber call, const pb::Call::OpenState& open,
                  const Version& data, std::optional<std::uint64_t>& since, const Opened& then) {
  const auto grant_it = [this, key = session.key, then](StateId id, const std::string& error) {
    pb::Reply::State reply;
    reply.set_id(raw(id));
    if (const auto state = states_.find(id); error.empty() && state != states_.end()) {
      state->second.driver = key;
      reply.set_version(state->second.log->head());
      busy_.insert(id);
      if (const auto [version, text] = std::exchange(state->second.unheard_skip, {});
          version > state->second.floor)
        report(state->second, text);
    }
    ++epoch_;
    then(reply, error);
  };
  const auto known = named(session.user, open);
  if (open.id() != 0) {
    if (known != StateId{open.id()} ||
        states_.at(*known).log->record().writer() != writer_name(session, call))
      refuse_lost_state();
    return grant_it(*known, {}), true;
  }
  if (const auto problem = name_problem(open.name()); !problem.empty())
    fail_input("bad name of a state: {}", problem);
  const Grant owner = verify_grant(grid_, open.owner());
  if (owner.user.signing_key != session.user.signing_key || owner.dataset != data.dataset() ||
      !owner.code.empty())
    fail("the state's grant is malformed");
  // Its driver is uploading it again.
  if (!the_.rights.may_read(session.user, owner.app.hash)) return false;
  if (known && states_.at(*known).data.id != data.id)
    return hand_over(*known, states_.at(*known), data), false;
  if (!known && states_.size() >= most_states)
    fail("the grid already has {} states, which is the limit; remove one", most_states);
  pb::StateRecord record;
  record.set_version(open.version());
  record.set_name(open.name());
  *record.mutable_owner() = open.owner();
  if (std::size_t(open.parts_size()) > limits::environment_parts)
    fail("the state's environment is malformed");
  std::ranges::copy_if(open.parts(), google::protobuf::RepeatedPtrFieldBackInserter(record.mutable_parts()),
                       [&](const pb::BlobRef& part) {
                         const auto blob = BlobRef::from(part);
                         return blob && the_.rights.may_read(session.user, blob->hash);
                       });
  const StateId id = known ? *known : next_id(last_id_);
  if (!known) the_.journal.write({{"states", std::to_string(raw(id))}});
  State& state = known ? states_.at(id) : add(id, record, data, the_.out.now());
  if (!known) hold_app(state, record);
  busy_.insert(id);
  if (state.log->is_writing() || state.log->accepted() > state.log->head()) return false;
  // The logged updates are for the old app to apply.
  if (owner.app != state.owner.app) {
    state.stable = state.log->head();
    if (!has_snapshot_of(state, state.log->head(), since)) return false;
  }
  record.set_writer(writer_name(session, call));
  record.set_base(state.log->base());
  *record.mutable_starts() = state.log->record().starts();
  state.driver.reset();
  state.kept_until = the_.out.now() + OriginBlobs::resume_period;
  news_.lost.push_back(id);
  state.log->write_record(record, [this, id, owner, record, grant_it](const std::string& error) {
    if (State* opened = error.empty() ? &states_.at(id) : nullptr;
        opened != nullptr && opened->owner.app != owner.app) {
      opened->owner = owner;
      hold_app(*opened, record);
      opened->replicator.dismiss_all();
    }
    grant_it(id, error);
  });
  return true;
}

void States::erase(StateId id, Journal::Then then) {
  State& state = states_.at(id);
  state.replicator.dismiss_all();
  if (state.copies) the_.replicas.remove_version(*state.copies);
  state.log->erase(std::move(then));
  for (const Hash& blob : state.app_blobs) the_.origin.release(blob);
  states_.erase(id);
  busy_.erase(id);
  news_.lost.push_back(id);
  ++epoch_;
}

void States::remove(const Identity& user, const pb::Call::OpenState& open, const Journal::Then& then) {
  const auto id = named(user, open);
  id ? erase(*id, then) : then({});
}

void States::on_version_removed(VersionId version) {
  for (auto entry = states_.begin(); entry != states_.end();) {
    const auto& [id, state] = *entry++;
    if (state.data.id == version) erase(StateId(id), {});
  }
}

bool States::checkpoint(const Session& session, const pb::Call::Checkpoint& checkpoint,
                        std::optional<std::uint64_t>& since) {
  const auto id = held_by(session, RequestNumber{checkpoint.state()});
  if (!id) refuse_lost_state();
  return has_snapshot_of(states_.at(*id), checkpoint.version(), since);
}

void States::release(const Session& session, RequestNumber call, Time keep_until) {
  const auto id = held_by(session, call);
  if (!id) return;
  states_.at(*id).driver.reset();
  states_.at(*id).kept_until = keep_until;
}

StateId States::admit(const Session& session, const pb::Submit& submit, const pb::GrantProof& grant) {
  const auto id = held_by(session, RequestNumber{submit.state()});
  if (!id || !states_.at(*id).driver) refuse_lost_state();
  State& state = states_.at(*id);
  StateLog& log = *state.log;
  const std::uint64_t version = submit.state_version();
  const std::uint64_t needed = version - (submit.is_update() ? 1 : 0);
  pb::Grant terms;
  if (!parse(terms, grant.grant().payload()) || BlobRef::from(terms.app()) != state.owner.app ||
      submit.version() != raw(state.data.id))
    fail_input("a state's rounds must use the app with which it was opened");
  if (needed > log.accepted()) fail("an earlier update of the state was not accepted; open it again");
  if (needed < log.base())
    fail("the state has moved on, and the results of its version {} are no longer to be had", version);
  if (!submit.is_update()) return *id;
  if (version <= log.accepted()) {
    if (log.at(version).request() != submit.number())
      fail("update {} of the state is another request's", version);
    return *id;
  }
  if (log.weight() >= most_log_weight && !state.problem.empty())
    fail("the state's log is full, and cannot be trimmed since {}", state.problem);
  if (log.accepted() - log.head() >= 2 * limits::rounds_in_flight)
    fail("the driver has too many updates in flight");
  if (const auto blob = BlobRef::from(submit.parameters().blob());
      blob && (is_value(blob->hash) || !the_.rights.may_read(session.user, blob->hash)))
    fail("the coordinator has lost the update's parameters; open the state again");
  pb::Update update;
  update.set_version(version);
  update.set_operation(submit.operation());
  *update.mutable_parameters() = submit.parameters();
  update.set_session(session.key.second.str());
  update.set_request(submit.number());
  log.accept(std::move(update), grant);
  return *id;
}

void States::on_floor(const Session& session, const pb::Floor& floor) {
  if (const auto id = held_by(session, RequestNumber{floor.state()})) states_.at(*id).floor = floor.version();
}

bool States::is_durable(const pb::Run& run) const {
  const auto state = states_.find(StateId{run.state()});
  return state != states_.end() && state->second.log->head() >= run.state_version();
}

void States::on_result(const pb::Run& run, ShardIndex shard) {
  if (const auto state = states_.find(StateId{run.state()}); state != states_.end())
    state->second.reached[shard] = std::max(state->second.reached[shard], run.state_version());
}

void States::report(const State& state, const std::string& text) {
  pb::Reply reply;
  reply.set_notice(
      fmt::format(R"(the state "{}" of "{}": {})", state.log->record().name(), state.data.dataset(), text));
  the_.out.log("{}", printable(reply.notice()));
  if (Session* session = state.driver ? the_.sessions.find(*state.driver) : nullptr)
    the_.sessions.send(*session, std::move(reply));
}

bool States::skip(State& state, std::uint64_t version, ShardIndex shard, const std::string& message,
                  bool is_awaited) {
  if (version <= std::max(state.reached[shard], state.log->base()) || version > state.log->head())
    return false;
  if (state.log->skip(version, shard, message)) {
    const std::string text = fmt::format("update {} failed on shard {}, which goes without it: {}", version,
                                         shard, message.substr(0, message.find('\n')));
    if (!is_awaited) report(state, text);
    if (is_awaited || !state.driver) state.unheard_skip = {version, text};
  }
  if (!state.trimming) state.poll.reset();
  return true;
}

bool States::is_skipping(const pb::Run& run) const {
  const auto state = states_.find(StateId{run.state()});
  return state != states_.end() && state->second.log->has_skips_to_write();
}

bool States::is_outdated(const pb::Run& run, Span span) const {
  if (!is_skipping(run)) return false;
  for (ShardIndex shard = span.first; shard < span.end(); ++shard) {
    if (states_.at(StateId{run.state()}).log->will_skip(run.state_version(), shard)) return true;
  }
  return false;
}

bool States::skip_failed(const pb::Run& run, pb::TaskFailure& failure) {
  const auto state = states_.find(StateId{run.state()});
  if (state == states_.end()) return false;
  const std::uint64_t version = run.state_version();
  if (failure.failed_update() <= version &&
      skip(state->second, failure.failed_update(), failure.shard(), failure.message(),
           run.is_update() && version == failure.failed_update()))
    return true;
  // An update that could not even be tried, as when the state does not load, must not be applied after its
  // driver is told.
  const auto& skips = state->second.log->skips();
  const bool is_skipped =
      skips.contains(version) && std::ranges::count(skips.at(version).shards(), failure.shard()) > 0;
  if (!run.is_update() || is_skipped) return false;
  if (skip(state->second, version, failure.shard(), failure.message(), true)) return true;
  // A later round has shown it.
  failure.set_message("the update has been applied, but its result could not be had: " + failure.message());
  return false;
}

void States::on_vote(PeerId peer, const pb::StateVote& vote, Time now) {
  const auto found = states_.find(StateId{vote.state()});
  if (found == states_.end() || !found->second.poll ||
      vote.snapshot().shard() >= found->second.reached.size())
    return;
  if (the_.replicas.find(found->second.data.blobs[vote.snapshot().shard()].hash)->holder(peer) == nullptr)
    return;
  pb::StateVote checked = vote;
  if (const auto blob = BlobRef::from(vote.snapshot().content().blob())) {
    if (!the_.origin.is_given(blob->hash, the_.members[peer].identity.signing_key))
      checked.set_problem("its snapshot did not arrive");
    if (const std::string excess = the_.rights.excess(found->second.owner.user.signing_key); !excess.empty())
      checked.set_problem(excess);
  }
  found->second.poll->add(peer, checked, now);
}

void States::end_poll(State& state, const std::string& problem) {
  const Time now = the_.out.now();
  if (!problem.empty() && state.problem.empty()) report(state, problem);
  for (const auto& [peer, shard] : state.poll->outvoted) {
    if (!problem.empty()) break;
    report(state, fmt::format("{} has diverged on shard {}, and starts again from the others' snapshot",
                              the_.members[peer].name(), shard));
    state.replicator.dismiss(peer);
  }
  state.problem = problem;
  state.poll_after = now + (problem.empty() ? std::min<Duration>(snapshot_rest * (now - state.poll->began),
                                                                 10 * snapshot_period)
                                            : snapshot_period);
  state.trimmed = now;
  state.poll.reset();
  state.trimming = false;
  state.wanted = 0;
  ++state.polls_ended;
  ++epoch_;
}

// It is for the newest version, which no holder can have passed.
void States::poll(StateId id, State& state, Time now) {
  StateLog& log = *state.log;
  if (the_.members.settling() || state.trimming || log.has_skips_to_write()) return;
  if (log.head() == log.base()) state.trimmed = now;
  const bool is_lost = !state.poll && !log.is_whole();
  const bool is_ripe = log.head() - log.base() >= updates_per_snapshot ||
                       log.weight() >= weight_per_snapshot || now >= state.trimmed + snapshot_period;
  const bool is_wanted =
      (is_lost && (state.wanted > 0 || state.problem.empty() || now >= state.poll_after)) ||
      (state.wanted > log.base() && state.wanted <= log.head()) ||
      (log.weight() >= most_log_weight && state.problem.empty());
  if (!state.poll && (is_wanted || (is_ripe && now >= state.poll_after)))
    state.poll = std::make_unique<SnapshotVote>(
        state.data, log.head(), log.head() << 16U | (++attempts_ & 0xffffU), the_.origin, now);
  if (!state.poll || log.is_writing() || !state.poll->count(the_.members, the_.replicas, the_.serving, now))
    return;
  if (const pb::StateVote failure = state.poll->failure; !state.poll->problem.empty()) {
    if (!skip(state, failure.failed_update(), failure.snapshot().shard(), failure.problem(), false))
      end_poll(state, std::string(state.poll->problem));
    return;
  }
  if (state.stable < state.poll->version) return;
  state.trimming = true;
  log.trim(state.poll->version, state.poll->snapshots, [this, id](const std::string& error) {
    if (!states_.contains(id)) return;
    place_copies(id, states_.at(id));
    end_poll(states_.at(id), error.empty() ? "" : "the coordinator could not save it: " + error);
  });
}

void States::write(StateId id, State& state, Time now) {
  StateLog& log = *state.log;
  const bool with_updates =
      log.accepted() > log.head() && (log.weight() < most_log_weight || !state.problem.empty());
  if (log.is_writing() || now < state.write_after || (!with_updates && !log.has_skips_to_write())) return;
  log.write_waiting(with_updates, std::ranges::min(state.reached),
                    [this, id, skips = log.has_skips_to_write()](const std::string& error) {
                      if (!error.empty() && states_.contains(id))
                        states_.at(id).write_after = the_.out.now() + 1s;
                      news_.written = true;
                      news_.skipped |= skips;
                      ++epoch_;
                    });
}

void States::flush(Time now) {
  std::erase_if(busy_, [&](StateId id) {
    State& state = states_.at(id);
    const StateLog& log = *state.log;
    const bool is_free = !state.driver && now >= state.kept_until;
    state.stable = std::max(state.stable, is_free ? log.head() : std::min(state.floor, log.head()));
    poll(id, state, now);
    write(id, state, now);
    const bool rests = !state.driver && !log.is_writing() && log.accepted() == log.head() &&
                       state.wanted == 0 &&
                       ((log.head() == log.base() && log.is_whole() && has_copies(state)) ||
                        (is_free && !state.problem.empty()));
    if (rests) state.poll.reset();
    rests ? state.replicator.dismiss_all() : state.replicator.tell(log, state.poll.get(), state.stable);
    return rests;
  });
}

void States::describe(VersionId version, pb::DatasetStatus& status) const {
  for (const auto& [id, state] : states_) {
    if (state.data.id != version) continue;
    pb::StateStatus& entry = *status.add_states();
    entry.set_name(state.log->record().name());
    entry.set_user(state.owner.user.name);
    entry.set_version(state.log->head());
    entry.set_snapshot(state.log->base());
    entry.set_problem(state.problem.substr(0, KiB));
  }
}

}  // namespace warmgrid::coordinator
