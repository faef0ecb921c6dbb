#include "coordinator/failover/core/replicator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/change.hpp"

namespace warmgrid::failover {
namespace {

constexpr Duration write_patience = 5s;
constexpr Duration blob_patience = 10s;
constexpr Duration mending_pause = 1s;
// A standby that lacks no more blobs than this is waited for, so that it can catch up with steady work.
constexpr std::size_t nearly_caught_up = 8;

void add_change(pb::Replication& update, const std::string& key, const std::optional<std::string>& value) {
  pb::Replication::Change& change = *update.add_changes();
  change.set_key(key);
  if (value) change.set_value(*value);
}

}  // namespace

void Replicator::on_opened(const event::Opened& opened, Time now) {
  links_[opened.connection] = {.may_hold_data = opened.may_hold_data, .heard = now};
}

void Replicator::cut_all() {
  for (const auto& [connection, link] : std::exchange(links_, {})) out_.add(action::Cut{connection});
}

void Replicator::excuse(Duration stall) {
  for (auto& [connection, link] : links_) {
    for (Time* time : {&link.heard, &link.write_progress, &link.blob_progress}) *time += stall;
  }
}

const Replicator::Link* Replicator::link_of(const std::string& id) const {
  for (const auto& [connection, link] : links_) {
    if (link.hello && link.hello->id() == id) return &link;
  }
  return nullptr;
}

bool Replicator::greet(ConnectionId connection, Link& link, pb::Report::Hello hello) {
  const auto listed = std::ranges::find(roster_.coordinators(), hello.id(), &pb::Coordinator::id);
  if (hello.term() != term_ || listed == roster_.coordinators().end() ||
      listed->is_witness() == link.may_hold_data)
    return false;
  std::erase_if(links_, [&](const auto& other) {
    const bool is_earlier =
        other.first != connection && other.second.hello && other.second.hello->id() == hello.id();
    if (is_earlier) out_.add(action::Cut{other.first});
    return is_earlier;
  });
  link.hello = std::move(hello);
  return true;
}

void Replicator::on_message(ConnectionId connection, std::string_view piece, Time now) {
  const auto found = links_.find(connection);
  if (found == links_.end()) return out_.add(action::Cut{connection});
  Link& link = found->second;
  link.heard = now;
  pb::Report report;
  if (!link.pieces.take(piece, report)) return;
  if (!link.hello && !greet(connection, link, std::move(*report.mutable_hello()))) {
    links_.erase(connection);
    return out_.add(action::Cut{connection});
  }
  if (update(link.written, report.written())) link.write_progress = now;
  if (report.is_fetching() || !report.stored().empty()) link.blob_progress = now;
  link.problem = report.problem();
  for (const pb::AnnouncedBlob& stored : report.stored()) {
    const auto lacked = link.lacks.find(BlobRef::from(stored.blob()).value_or(BlobRef{}).hash);
    if (lacked != link.lacks.end() && lacked->second == stored.serial()) link.lacks.erase(lacked);
  }
}

void Replicator::start_stream(Link& link, Time now) {
  link.is_streaming = true;
  link.write_progress = link.blob_progress = now;
  link.draft.set_write(sent_);
  link.draft.set_is_whole(store_.position().empty() || link.hello->position() != store_.position());
  if (link.draft.is_whole()) {
    for (const auto& [key, value] : store_.records()) {
      if (key != store_key) add_change(link.draft, key, value);
    }
  }
  std::set<Hash> theirs;
  for (const pb::BlobRef& listed : std::exchange(*link.hello->mutable_blobs(), {})) {
    const BlobRef blob = BlobRef::from(listed).value_or(BlobRef{});
    store_.blobs().contains(blob.hash) ? void(theirs.insert(blob.hash)) : link.surplus.push_back(blob);
  }
  for (const auto& [hash, blob] : store_.blobs()) {
    if (!theirs.contains(hash)) announce(link, blob, now);
  }
}

void Replicator::announce(Link& link, const BlobRef& blob, Time now) {
  if (link.lacks.empty()) link.blob_progress = now;
  pb::AnnouncedBlob& added = *link.draft.add_added();
  blob.write_to(*added.mutable_blob());
  added.set_serial(++last_serial_);
  link.lacks[blob.hash] = last_serial_;
}

void Replicator::send_write(const RecordChanges& changes, bool frees_room, Time now) {
  for (auto& [connection, link] : links_) {
    if (!link.is_streaming) continue;
    if (link.written == sent_) link.write_progress = now;
    for (const auto& [key, value] : changes) add_change(link.draft, key, value);
    link.draft.set_write(sent_ + 1);
    link.draft.set_frees_room(frees_room);
    send_draft(connection, link, now);
  }
  ++sent_;
}

// The standbys write while this one does.
void Replicator::persist(coordinator::action::Persist persist, Time now) {
  persist.changes[position_key] = fmt::format("{} {}", term_, sent_ + 1);
  send_write(persist.changes, persist.frees_room, now);
  store_.write(std::move(persist));
}

void Replicator::on_written(const RecordChanges& failed, const std::string& error, Time now) {
  if (error.empty() || acknowledged_ == sent_) return;
  RecordChanges undo;
  for (const auto& [key, value] : failed) undo[key] = store_.value_of(key);
  send_write(undo, true, now);
  error_ = error;
}

void Replicator::on_stored(const BlobRef& blob, bool is_new, Time now) {
  lost_.erase(blob.hash);
  if (!is_new && !unacknowledged_blobs_.contains(blob.hash))
    return out_.add(action::Tell{event::BlobStored{blob}});
  unacknowledged_blobs_[blob.hash] = blob;
  for (auto& [connection, link] : links_) {
    if (is_new && link.is_streaming) announce(link, blob, now);
  }
}

// Whoever waits for it hears that it was stored, and then that it is gone.
void Replicator::withdraw(const Hash& blob) {
  for (auto& [connection, link] : links_) link.lacks.erase(blob);
  if (const auto waiting = unacknowledged_blobs_.extract(blob))
    out_.add(action::Tell{event::BlobStored{waiting.mapped()}});
}

void Replicator::on_damaged(const BlobRef& blob) {
  withdraw(blob.hash);
  lost_[blob.hash] = {blob};
}

void Replicator::remove(const Hash& blob) {
  withdraw(blob);
  lost_.erase(blob);
  for (auto& [connection, link] : links_) {
    if (!link.is_streaming) continue;
    if (!link.draft.added().empty()) send_draft(connection, link, link.beat_at - beat);
    link.draft.add_removed(blob.str());
  }
}

void Replicator::on_fetch_failed(const Hash& blob, Time now) {
  if (const auto lost = lost_.find(blob); lost != lost_.end()) lost->second.retry_at = now + mending_pause;
}

void Replicator::send_draft(ConnectionId connection, Link& link, Time now) {
  send_in_pieces(connection, std::exchange(link.draft, {}).SerializeAsString(), out_);
  link.beat_at = now + beat;
}

bool Replicator::is_healthy(const Link& link, Time now) const {
  const bool keeps_up =
      (link.written == sent_ || store_.is_writing() || now < link.write_progress + write_patience) &&
      (link.lacks.empty() || now < link.blob_progress + blob_patience);
  return link.hello && now < link.heard + drop_silence && link.problem.empty() &&
         (!link.is_streaming || keeps_up);
}

bool Replicator::is_caught_up(const Link& link) const {
  return link.is_awaited && link.written >= acknowledged_ &&
         link.lacks.size() <= unacknowledged_blobs_.size() &&
         std::ranges::all_of(link.lacks,
                             [&](const auto& blob) { return unacknowledged_blobs_.contains(blob.first); });
}

Stores Replicator::caught_up() const {
  Stores stores{store_.name()};
  for (const auto& [connection, link] : links_) {
    if (is_caught_up(link)) stores.insert(link.hello->store());
  }
  return stores;
}

Stores Replicator::connected() const {
  Stores stores{store_.name()};
  for (const auto& [connection, link] : links_) {
    if (link.hello) stores.insert(link.hello->store());
  }
  return stores;
}

Stores Replicator::healthy(Time now) const {
  Stores stores{store_.name()};
  for (const auto& [connection, link] : links_) {
    if (is_healthy(link, now)) stores.insert(link.hello->store());
  }
  return stores;
}

bool Replicator::is_ahead(const Link& link, const Stores& listed) const {
  return link.hello && link.may_hold_data && !link.is_streaming && listed.contains(link.hello->store()) &&
         read_position(link.hello->position()) > position_of(store_.records());
}

std::string Replicator::standby_ahead(const Stores& listed) const {
  for (const auto& [connection, link] : links_) {
    if (is_ahead(link, listed)) return link.hello->id();
  }
  return {};
}

std::string Replicator::store_of(const std::string& id) const {
  const Link* link = link_of(id);
  return link != nullptr && link->is_streaming ? link->hello->store() : "";
}

void Replicator::describe(const std::string& id, pb::CoordinatorStatus& status) const {
  const Link* link = link_of(id);
  if (link == nullptr) return;
  status.set_pid(link->hello->pid());
  status.set_is_reachable(true);
  status.set_problem(link->problem);
  if (link->is_streaming) status.set_lag(sent_ - link->written + link->lacks.size());
}

void Replicator::acknowledge(const Stores& listed) {
  Stores absent = listed;
  absent.erase(store_.name());
  std::vector<const Link*> awaited;
  for (const auto& [connection, link] : links_) {
    if (link.is_streaming && (absent.erase(link.hello->store()) > 0 || link.is_awaited))
      awaited.push_back(&link);
  }
  if (!absent.empty()) return;
  if (acknowledged_ < sent_ && !store_.is_writing() &&
      std::ranges::all_of(awaited, [&](const Link* link) { return link->written == sent_; })) {
    acknowledged_ = sent_;
    if (error_.empty()) acknowledged_position_ = store_.position();
    out_.add(action::Tell{coordinator::event::Persisted{std::exchange(error_, {})}});
  }
  std::erase_if(unacknowledged_blobs_, [&](const auto& entry) {
    if (std::ranges::any_of(awaited, [&](const Link* link) { return link->lacks.contains(entry.first); }))
      return false;
    out_.add(action::Tell{event::BlobStored{entry.second}});
    return true;
  });
}

// What only a standby has is either what this one has lost, or what nobody needs.
void Replicator::mend(Time now) {
  std::vector<std::string> sources;
  for (auto& [connection, link] : links_) {
    if (!link.is_streaming) continue;
    sources.push_back(std::ranges::find(roster_.coordinators(), link.hello->id(), &pb::Coordinator::id)
                          ->transfer_address());
    for (const BlobRef& blob : std::exchange(link.surplus, {})) {
      if (store_.blobs().contains(blob.hash)) continue;
      if (needs_(blob.hash))
        lost_.try_emplace(blob.hash, Lost{blob});
      else
        link.draft.add_removed(blob.hash.str());
    }
  }
  constexpr std::ptrdiff_t most_fetches = 4;
  std::ptrdiff_t fetches = std::ranges::count(lost_ | std::views::values, never, &Lost::retry_at);
  for (auto& [hash, lost] : lost_) {
    if (sources.empty() || fetches >= most_fetches || !out_.is_due(lost.retry_at, now)) continue;
    ++fetches;
    lost.retry_at = never;
    out_.add(action::Fetch{lost.blob, sources[lost.tries++ % sources.size()]});
  }
}

void Replicator::flush(const Stores& listed, bool is_serving, Time now) {
  std::erase_if(links_, [&](const auto& entry) {
    const Link& link = entry.second;
    const bool is_over = now >= link.heard + 4 * drop_silence ||
                         (link.hello && std::ranges::count(roster_.coordinators(), link.hello->id(),
                                                           &pb::Coordinator::id) == 0);
    if (is_over) out_.add(action::Cut{entry.first});
    return is_over;
  });
  if (is_serving) mend(now);
  for (auto& [connection, link] : links_) {
    if (!link.hello) continue;
    if (link.may_hold_data && !link.is_streaming && !store_.is_writing() &&
        (is_serving || !is_ahead(link, listed)))
      start_stream(link, now);
    link.is_awaited =
        is_healthy(link, now) && link.written > 0 &&
        (link.is_awaited || link.lacks.size() <= unacknowledged_blobs_.size() + nearly_caught_up);
    if (link.draft.ByteSizeLong() > 0 || now >= link.beat_at) send_draft(connection, link, now);
    out_.is_due(link.beat_at, now);
  }
  acknowledge(listed);
}

}  // namespace warmgrid::failover
