#include "coordinator/failover/core/core.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/change.hpp"

namespace warmgrid::failover {
namespace {

constexpr Duration drift_margin = lease / 10;  // clocks may run 4% fast or slow
constexpr Duration quick_look = 20ms;          // while a change of leader is expected
constexpr Duration resync_patience = 1500ms;   // for a standby, after an election
constexpr Duration lapse_patience = 3s;        // for which a leader with no lease only pauses

bool lists(const pb::Roster& roster, const std::string& store) {
  return std::ranges::count(roster.up_to_date(), store) > 0;
}

template <class Item, class Test>
void erase_from(google::protobuf::RepeatedPtrField<Item>& items, Test test) {
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
}

}  // namespace

Core::Core(Startup startup, Time now)
    : self_(std::move(startup.self)),
      pid_(startup.pid),
      new_store_(std::move(startup.new_store)),
      first_term_(startup.first_term),
      needs_(std::move(startup.needs)),
      store_(std::move(startup.catalog), startup.blobs, out_),
      expected_by_(now),
      answered_at_(now),
      heard_(now) {}

const pb::Coordinator* Core::find(const std::string& id) const {
  const auto found = std::ranges::find(roster().coordinators(), id, &pb::Coordinator::id);
  return found == roster().coordinators().end() ? nullptr : &*found;
}

Stores Core::listed() const {
  Stores stores = in_doubt_;
  stores.insert(roster().up_to_date().begin(), roster().up_to_date().end());
  return stores;
}

// The disk has been put back to a time before writes that it is known to have held.
bool Core::is_older_copy() const {
  return !roster().position().empty() && lists(roster(), store_.name()) &&
         position_of(store_.records()) < read_position(roster().position());
}

bool Core::needs_store_name() const {
  return !self_.is_witness() && (store_.name().empty() || is_older_copy());
}

bool Core::is_up_to_date() const {
  return lists(roster(), store_.name()) && !is_older_copy() && !is_removed();
}

// With two standbys or more, no write rests on one disk.
std::size_t Core::fewest_copies() const {
  return std::ranges::count(roster().coordinators(), false, &pb::Coordinator::is_witness) >= 3 ? 2 : 1;
}

void Core::notice_stall(Time now) {
  const Duration stall = now - std::exchange(expected_by_, std::max(expected_by_, now));
  if (stall < beat) return;
  heard_ += stall;
  elected_at_ += stall;
  if (replicator_) replicator_->excuse(stall);
}

void Core::handle(const Event& event, Time now) {
  notice_stall(now);
  std::visit([&](const auto& kind) { on(kind, now); }, event);
}

void Core::on(const event::RosterAnswer& answer, Time now) {
  const Question question = std::move(*std::exchange(asked_, std::nullopt));
  is_answered_ = answer.stored.has_value();
  ask_at_ =
      question.at + (is_answered_ && (replicator_ || follower_ || now > heard_ + lease) ? beat : quick_look);
  if (!answer.stored && question.proposal) out_.add(action::Log{"etcd has not answered a change in time"});
  if (!answer.stored) return;
  answered_at_ = now;
  if (answer.stored->revision != stored_.revision) in_doubt_.clear();
  if (answer.stored->roster.term() != roster().term() ||
      answer.stored->roster.leader() != roster().leader()) {
    heard_ = now;
    ask_at_ = std::min(ask_at_, now + quick_look);
    dial("");
  }
  stored_ = *answer.stored;
  const bool is_named = roster().leader() == self_.id();
  if (replicator_ && (!is_named || roster().term() != replicator_->term()))
    step_down("another has taken over");
  if (answer.is_accepted && is_named && !replicator_ && roster().term() > served_term_) {
    replicator_.emplace(roster(), store_, out_, needs_);
    elected_at_ = now;
    out_.add(action::Log{fmt::format("is elected, for term {}", roster().term())});
    // The last leader's lease began before this proposal took effect.
    serve_at_ = question.takes_vacancy ? now : now + lease + drift_margin;
  }
  if (replicator_) lease_until_ = question.at + lease;
}

void Core::on(const event::Opened& opened, Time now) {
  if (opened.connection == to_leader)
    is_connected_ = true;
  else if (replicator_)
    replicator_->on_opened(opened, now);
  else
    out_.add(action::Cut{opened.connection});
}

void Core::on(const event::Received& received, Time now) {
  if (received.connection != to_leader) {
    if (replicator_) replicator_->on_message(received.connection, received.bytes, now);
  } else if (follower_) {
    heard_ = now;
    follower_->on_message(received.bytes);
  }
}

void Core::on(const event::Closed& closed, Time now) {
  if (closed.connection != to_leader) {
    if (replicator_) replicator_->on_closed(closed.connection);
    return;
  }
  is_connected_ = false;
  follower_.reset();
  ask_at_ = std::min(ask_at_, now);
}

// A role begins only while nothing is being written, so the write is the present role's or nobody's.
void Core::on(const event::Written& written, Time now) {
  RecordChanges failed = store_.on_written(written.error);
  if (replicator_) replicator_->on_written(failed, written.error, now);
  if (follower_) follower_->on_written(std::move(failed), written.error, now);
}

void Core::on(const event::BlobStored& stored, Time now) {
  const bool is_new = !store_.blobs().contains(stored.blob.hash);
  const bool is_kept = store_.on_stored(stored.blob);
  if (replicator_) replicator_->on_stored(stored.blob, is_new && is_kept, now);
  if (follower_) follower_->on_stored(stored.blob, is_new, is_kept);
}

void Core::on(const event::BlobDamaged& damaged, Time) {
  const std::optional<BlobRef> blob = store_.on_damaged(damaged.blob);
  if (blob && replicator_) replicator_->on_damaged(*blob);
  if (blob && follower_) follower_->on_damaged(*blob);
  out_.add(action::Tell{damaged});
}

void Core::on(const event::BlobRemoved& removed, Time) {
  store_.on_removed(removed.blob);
  out_.add(action::Tell{removed});
}

void Core::on(const event::FetchProgress&, Time) {
  if (follower_) follower_->on_fetch_progress();
}

void Core::on(const event::FetchFailed& failed, Time now) {
  if (replicator_) replicator_->on_fetch_failed(failed.blob, now);
  if (follower_) follower_->on_fetch_failed(failed.blob, now);
}

void Core::on(const event::Persist& persist, Time now) {
  if (is_serving_) replicator_->persist(persist, now);
}

void Core::on(const event::RemoveBlob& removal, Time) {
  if (!is_serving_) return;
  replicator_->remove(removal.blob);
  store_.remove(removal.blob);
}

void Core::on(const event::HandOver& hand_over, Time) {
  is_stopping_ |= hand_over.name.empty();
  if (!is_serving_) return;
  std::string successor;
  for (const pb::Coordinator& other : roster().coordinators()) {
    if ((is_stopping_ || other.name() == hand_over.name) &&
        lists(roster(), replicator_->store_of(other.id())))
      successor = other.id();
  }
  if (successor.empty() && !is_stopping_) return;
  step_down(successor.empty() ? "it stops" : "it hands over to " + find(successor)->name());
  successor_ = successor;
}

void Core::on(const event::Add& add, Time) { addition_ = add; }
void Core::on(const event::Remove& remove, Time) { removal_ = remove.name; }

void Core::step_down(std::string_view why) {
  if (std::exchange(is_serving_, false)) {
    out_.add(action::StepDown{});
    out_.add(action::Log{fmt::format("no longer leads: {}", why)});
  }
  served_term_ = replicator_->term();
  replicator_->cut_all();
  replicator_.reset();
  addition_.reset();
  removal_.clear();
}

// It serves once no earlier leader can, and every copy that may follow it equals its own.
void Core::lead(Time now) {
  if (out_.is_due(lease_until_ + lapse_patience, now)) return step_down("it cannot reach a majority");
  replicator_->flush(listed(), is_serving_, now);
  if (is_serving_ || !out_.is_due(serve_at_, now) || now >= lease_until_) return;
  // That one's further writes may have been acknowledged, if this disk was put back from an older copy.
  if (const std::string ahead = replicator_->standby_ahead(listed()); !ahead.empty()) {
    out_.add(action::Log{fmt::format("leaves the lead to {}, which has later writes", find(ahead)->name())});
    step_down({});
    successor_ = ahead;
    return;
  }
  if (store_.is_removing() || !std::ranges::includes(replicator_->caught_up(), listed())) return;
  is_serving_ = true;
  action::Lead lead{roster().term(), store_.records()};
  lead.blobs.reserve(store_.blobs().size());
  for (const auto& [hash, blob] : store_.blobs()) lead.blobs.push_back(blob);
  out_.add(action::Log{fmt::format("leads, in term {}", lead.term)});
  out_.add(std::move(lead));
}

void Core::dial(const std::string& address) {
  if (!update(dialled_, address)) return;
  is_connected_ = false;
  follower_.reset();
  out_.add(action::Dial{address});
}

void Core::follow() {
  const pb::Coordinator* leader = find(roster().leader());
  const bool is_candidate = asked_ && asked_->proposal;
  dial(leader == nullptr || leader->id() == self_.id() || is_candidate || is_removed() ? ""
                                                                                       : leader->address());
  if (follower_ || leader == nullptr || !is_connected_ || store_.is_writing() || needs_store_name()) return;
  pb::Report::Hello hello;
  hello.set_id(self_.id());
  hello.set_term(roster().term());
  hello.set_pid(pid_);
  follower_.emplace(std::move(hello), leader->transfer_address(), store_, out_);
}

Stores Core::stores_to_list(Time now) {
  const Stores caught_up = replicator_->caught_up();
  Stores stores(roster().up_to_date().begin(), roster().up_to_date().end());
  stores.insert(caught_up.begin(), caught_up.end());
  if (is_serving_ ||
      (replicator_->standby_ahead(listed()).empty() && out_.is_due(elected_at_ + resync_patience, now))) {
    for (const Stores& kept :
         {replicator_->connected(), is_serving_ ? replicator_->healthy(now) : caught_up}) {
      for (auto store = stores.begin(); store != stores.end() && stores.size() > fewest_copies();)
        store = kept.contains(*store) ? std::next(store) : stores.erase(store);
    }
  }
  return stores;
}

std::optional<pb::Roster> Core::leaders_proposal(Time now) {
  const Stores stores = stores_to_list(now);
  if (now < ask_at_ && !addition_ && removal_.empty() && in_doubt_.empty() &&
      std::ranges::equal(stores, roster().up_to_date()))
    return std::nullopt;
  pb::Roster next = roster();
  if (const auto add = std::exchange(addition_, std::nullopt)) {
    erase_from(*next.mutable_coordinators(),
               [&](const pb::Coordinator& other) { return other.address() == add->coordinator.address(); });
    *next.add_coordinators() = add->coordinator;
  }
  erase_from(*next.mutable_coordinators(), [&](const pb::Coordinator& other) {
    return other.name() == removal_ && other.id() != self_.id();
  });
  if (next.coordinators_size() == roster().coordinators_size()) removal_.clear();

  next.mutable_up_to_date()->Assign(stores.begin(), stores.end());
  // Where one store may lead alone, no other could tell it that it is an older copy.
  if (fewest_copies() == 1 && !replicator_->acknowledged_position().empty())
    next.set_position(replicator_->acknowledged_position());
  const bool is_same = in_doubt_.empty() && next.SerializeAsString() == roster().SerializeAsString();
  return is_same ? std::nullopt : std::optional(next);
}

std::optional<pb::Roster> Core::followers_proposal(Time now) {
  if (const auto successor = std::exchange(successor_, std::nullopt);
      successor && roster().term() == served_term_) {
    pb::Roster next = roster();
    next.clear_leader();
    next.set_successor(*successor);
    if (is_stopping_ && !successor->empty() && std::cmp_greater(next.up_to_date_size(), fewest_copies()))
      erase_from(*next.mutable_up_to_date(),
                 [&](const std::string& store) { return store == store_.name(); });
    return next;
  }
  if (is_stopping_ || store_.is_writing() || store_.name().empty()) return std::nullopt;
  const bool is_founding = stored_.revision == 0 && first_term_ != 0;
  const bool is_called = roster().leader() == self_.id() || roster().successor() == self_.id();
  if (!is_founding && (!is_up_to_date() || (!is_called && !out_.is_due(heard_ + takeover_silence, now))))
    return std::nullopt;
  pb::Roster next = roster();
  if (is_founding) {
    next.set_term(first_term_);
    *next.add_coordinators() = self_;
    next.add_up_to_date(store_.name());
  }
  dial("");
  next.set_term(next.term() + 1);
  next.set_leader(self_.id());
  next.clear_successor();
  return next;
}

// A proposal follows only an answer, since one that is made while etcd elects would be lost slowly.
void Core::ask(Time now) {
  if (asked_) return;
  const std::optional<pb::Roster> next = !is_answered_ && !successor_ ? std::nullopt
                                         : replicator_                ? leaders_proposal(now)
                                                                      : followers_proposal(now);
  if (!next && (is_stopping_ || !out_.is_due(ask_at_, now))) return;
  asked_ = {.at = now, .takes_vacancy = roster().leader().empty()};
  if (next) asked_->proposal = {*next, stored_.revision};
  if (next && replicator_) in_doubt_.insert(next->up_to_date().begin(), next->up_to_date().end());
  out_.add(action::AskRoster{asked_->proposal});
}

void Core::name_store(Time now) {
  if (!needs_store_name() || store_.is_writing() || !out_.is_due(name_store_at_, now)) return;
  if (is_older_copy())
    out_.add(
        action::Log{"its catalog lacks writes that it once had, so it must catch up before it may lead"});
  name_store_at_ = now + 1s;
  store_.write({{{store_key, new_store_}, {position_key, std::nullopt}}});
}

Output Core::flush(Time now) {
  notice_stall(now);
  name_store(now);
  if (replicator_) lead(now);
  ask(now);
  if (!replicator_) follow();
  if (follower_) follower_->flush(now);
  expected_by_ = out_.wake_at = std::min(out_.wake_at, now + beat);
  return std::exchange(out_, {});
}

std::string Core::problem(Time now) const {
  if (now >= answered_at_ + lease) return "a majority of the coordinators is out of reach; start the others";
  if (replicator_ && !is_serving_ && now >= serve_at_ + lease)
    return "the new leader waits for a standby to catch up";
  if (!replicator_ && !is_up_to_date() && now >= heard_ + 2 * lease)
    return "the coordinators that have the latest data are out of reach; start them";
  return {};
}

std::string_view Core::role() const {
  if (is_serving_) return "the leader";
  if (!follower_) return "waiting for a leader";
  if (self_.is_witness()) return "a witness";
  return is_up_to_date() ? "a standby that is up to date" : "a standby that is catching up";
}

std::vector<pb::CoordinatorStatus> Core::status() const {
  std::vector<pb::CoordinatorStatus> all;
  for (const pb::Coordinator& each : roster().coordinators()) {
    pb::CoordinatorStatus& status = all.emplace_back();
    const bool is_self = each.id() == self_.id();
    status.set_name(each.name());
    status.set_address(each.address());
    status.set_role(is_self ? "leader" : each.is_witness() ? "witness" : "standby");
    status.set_is_reachable(is_self);
    status.set_is_up_to_date(is_self || lists(roster(), replicator_->store_of(each.id())));
    if (is_self) status.set_pid(pid_);
    if (is_self) status.set_lag(0);
    replicator_->describe(each.id(), status);
  }
  return all;
}

}  // namespace warmgrid::failover
