#include "coordinator/core/state/state_log.hpp"

#include "base/errors.hpp"
#include "protocol/messages/messages.hpp"

namespace warmgrid::coordinator {
namespace {

std::uint64_t weight_of(const pb::Update& update) {
  return update.ByteSizeLong() + update.parameters().blob().size() / 32;
}

template <class Message>
Message state_record(const std::string& value) {
  Message message;
  if (!parse(message, value)) fail("the catalog's record of a state is malformed");
  return message;
}

}  // namespace

// Padded, so that the catalog has them in order.
std::string StateLog::key(std::string_view kind, std::uint64_t number) const {
  return fmt::format("{}/{}/{:020}", kind, raw(id_), number);
}

std::string StateLog::proof_key(const std::string& hash) const {
  return fmt::format("proof/{}/{}", raw(id_), to_hex(hash));
}

void StateLog::hold(const pb::Payload& payload) {
  if (const auto blob = BlobRef::from(payload.blob())) origin_.hold_for(blob->hash, user_);
}

std::vector<BlobRef> StateLog::snapshot_blobs() const {
  std::vector<BlobRef> blobs;
  for (const pb::Payload& snapshot : snapshots_) {
    if (const auto blob = BlobRef::from(snapshot.blob())) blobs.push_back(*blob);
  }
  return blobs;
}

bool StateLog::is_whole() const {
  const auto is_here = [&](const pb::Payload& payload) {
    const auto blob = BlobRef::from(payload.blob());
    return !blob || origin_.has(blob->hash);
  };
  return origin_.missing().empty() || (std::ranges::all_of(snapshots_, is_here) &&
                                       std::ranges::all_of(updates_, is_here, &pb::Update::parameters));
}

void StateLog::release(const pb::Payload& payload) {
  if (const auto blob = BlobRef::from(payload.blob())) origin_.release(blob->hash);
}

void StateLog::load(const Records& catalog) {
  const auto each = [&](const char* kind, const auto& visit) {
    for_each_record(catalog, fmt::format("{}/{}/", kind, raw(id_)), visit);
  };
  each("proof", [&](const std::string& hash, const std::string& value) {
    proofs_[*saved_proofs_.insert(from_hex(hash).value_or("")).first] = state_record<pb::GrantProof>(value);
  });
  each("update", [&](const std::string&, const std::string& value) {
    const pb::Update& update = updates_.emplace_back(state_record<pb::Update>(value));
    if (update.version() != head() || !proofs_.contains(update.grant()))
      fail("the catalog lacks an update of the state \"{}\"", record_.name());
    hold(update.parameters());
  });
  each("reached", [&](const std::string&, const std::string& value) { reached_ = catalog_number(value); });
  each("skip", [&](const std::string& version, const std::string& value) {
    skips_[catalog_number(version)] = state_record<pb::Skip>(value);
  });
  each("snapshot", [&](const std::string&, const std::string& value) {
    hold(snapshots_.emplace_back(state_record<pb::Payload>(value)));
  });
  weigh();
}

void StateLog::weigh() {
  weight_ = 0;
  for (const pb::Update& update : updates_) weight_ += weight_of(update);
  for (const std::string& hash : saved_proofs_) weight_ += proofs_.at(hash).ByteSizeLong();
}

const pb::Update& StateLog::at(std::uint64_t version) const {
  return version <= head() ? updates_.at(version - base() - 1) : waiting_.at(version - head() - 1);
}

void StateLog::accept(pb::Update update, const pb::GrantProof& proof) {
  update.set_grant(hash_of(proof.grant().signature()).str());
  proofs_.try_emplace(update.grant(), proof);
  hold(waiting_.emplace_back(std::move(update)).parameters());
}

bool StateLog::skip(std::uint64_t version, ShardIndex shard, const std::string& message) {
  pb::Skip& entry =
      new_skips_.try_emplace(version, skips_.contains(version) ? skips_.at(version) : pb::Skip())
          .first->second;
  entry.set_version(version);
  const bool is_first = entry.shards().empty();
  if (is_first) entry.set_message(message);
  if (std::ranges::count(entry.shards(), shard) == 0) entry.add_shards(shard);
  return is_first;
}

bool StateLog::will_skip(std::uint64_t version, ShardIndex shard) const {
  return std::any_of(new_skips_.begin(), new_skips_.upper_bound(version),
                     [&](const auto& entry) { return std::ranges::count(entry.second.shards(), shard) > 0; });
}

void StateLog::write(RecordChanges changes, std::function<void()> apply, Journal::Then then) {
  writing_ = true;
  journal_.write(std::move(changes), [self = shared_from_this(), apply = std::move(apply),
                                      then = std::move(then)](const std::string& error) {
    self->writing_ = false;
    if (error.empty() && !self->erased_) apply();
    then(self->erased_ ? "the state has been removed" : error);
  });
}

void StateLog::write_waiting(bool with_updates, std::uint64_t reached, Journal::Then then) {
  RecordChanges changes{{key("reached", 0), std::to_string(reached)}};
  const std::size_t count = with_updates ? waiting_.size() : 0;
  for (std::size_t i = 0; i < count; ++i) {
    const pb::Update& update = waiting_[i];
    changes[key("update", update.version())] = update.SerializeAsString();
    if (!saved_proofs_.contains(update.grant()) && !changes.contains(proof_key(update.grant())))
      changes[proof_key(update.grant())] = proof(update.grant()).SerializeAsString();
  }
  for (const auto& [version, entry] : new_skips_) changes[key("skip", version)] = entry.SerializeAsString();
  const auto apply = [this, count, skips = new_skips_] {
    for (std::size_t i = 0; i < count; ++i, waiting_.pop_front()) {
      const pb::Update& update = updates_.emplace_back(std::move(waiting_.front()));
      weight_ += weight_of(update) +
                 (saved_proofs_.insert(update.grant()).second ? proof(update.grant()).ByteSizeLong() : 0);
    }
    for (const auto& [version, entry] : skips) {
      skips_[version] = entry;
      if (entry.shards_size() == new_skips_.at(version).shards_size()) new_skips_.erase(version);
      ++skip_writes_;
    }
  };
  write(std::move(changes), apply, std::move(then));
}

void StateLog::write_record(pb::StateRecord record, Journal::Then then) {
  RecordChanges changes{{fmt::format("state/{}", raw(id_)), record.SerializeAsString()}};
  write(std::move(changes), [this, record = std::move(record)] { record_ = record; }, std::move(then));
}

void StateLog::trim(std::uint64_t new_base, std::vector<pb::Payload> snapshots, Journal::Then then) {
  pb::StateRecord record = record_;
  record.set_base(new_base);
  RecordChanges changes{{fmt::format("state/{}", raw(id_)), record.SerializeAsString()}};
  for (std::size_t shard = 0; shard < snapshots.size(); ++shard)
    changes[key("snapshot", shard)] = snapshots[shard].SerializeAsString();
  std::set<std::string> unused = saved_proofs_;
  for (const pb::Update& update : updates_) {
    if (update.version() > new_base) unused.erase(update.grant());
    if (update.version() <= new_base) changes[key("update", update.version())] = std::nullopt;
  }
  for (const std::string& hash : unused) changes[proof_key(hash)] = std::nullopt;
  for (auto entry = skips_.begin(); entry != skips_.upper_bound(new_base); ++entry)
    changes[key("skip", entry->first)] = std::nullopt;
  const auto apply = [this, record, snapshots = std::move(snapshots), unused] {
    for (const pb::Payload& snapshot : snapshots) hold(snapshot);
    for (const pb::Payload& snapshot : std::exchange(snapshots_, snapshots)) release(snapshot);
    for (; !updates_.empty() && updates_.front().version() <= record.base(); updates_.pop_front())
      release(updates_.front().parameters());
    ++trims_;
    record_ = record;
    skips_.erase(skips_.begin(), skips_.upper_bound(base()));
    new_skips_.erase(new_skips_.begin(), new_skips_.upper_bound(base()));
    for (const std::string& hash : unused) {
      saved_proofs_.erase(hash);
      if (std::ranges::count(waiting_, hash, &pb::Update::grant) == 0) proofs_.erase(hash);
    }
    weigh();
  };
  write(std::move(changes), apply, std::move(then));
}

// It names what a write under way may yet add, too.
void StateLog::erase(Journal::Then then) {
  erased_ = true;
  RecordChanges changes{{fmt::format("state/{}", raw(id_)), std::nullopt}, {key("reached", 0), std::nullopt}};
  for (std::uint64_t version = base() + 1; version <= accepted(); ++version)
    changes[key("update", version)] = std::nullopt;
  for (const auto& [hash, proof] : proofs_) changes[proof_key(hash)] = std::nullopt;
  for (const auto* skips : {&skips_, &new_skips_}) {
    for (const auto& [version, entry] : *skips) changes[key("skip", version)] = std::nullopt;
  }
  for (std::size_t shard = 0; shard < shards_; ++shard) changes[key("snapshot", shard)] = std::nullopt;
  journal_.write_removal(
      std::move(changes), [self = shared_from_this(), then = std::move(then)](const std::string& error) {
        for (std::uint64_t version = self->base() + 1; version <= self->accepted(); ++version)
          self->release(self->at(version).parameters());
        for (const pb::Payload& snapshot : self->snapshots_) self->release(snapshot);
        if (then) then(error);
      });
}

}  // namespace warmgrid::coordinator
