#include "peer/core/effects/value_exchange.hpp"

namespace warmgrid::peer {
namespace {

constexpr std::uint64_t most_held_bytes = 64 * MiB;  // beyond which a result goes to the coordinator

Hash name_in(const pb::Change::Fetch& fetch) { return BlobRef::from(fetch.blob()).value_or(BlobRef{}).hash; }

}  // namespace

void ValueExchange::report(pb::ValueReport::Kind kind, RoundId round, const BlobRef& blob, const Held* held) {
  pb::ValueReport report;
  report.set_kind(kind);
  report.set_round(raw(round));
  blob.write_to(*report.mutable_blob());
  if (held != nullptr) {
    report.set_shard(held->span.first);
    report.set_count(held->span.count);
    report.set_busy_micros(held->micros);
  }
  reports_.value(std::move(report));
}

void ValueExchange::load(const RoundName& name, const BlobRef& blob) {
  if (!name.uses_trees || !reports_.is_connected())
    return out_.add(action::LoadParameters{blob, name.driver});
  rounds_.try_emplace(name.id, Round{name}).first->second.wanted.insert(blob);
  report(pb::ValueReport::WANTED, name.id, blob);
}

SharedBlob ValueExchange::find(RoundId id, const Hash& blob) const {
  const auto round = rounds_.find(id);
  return round != rounds_.end() && round->second.values.contains(blob) ? round->second.values.at(blob)
                                                                       : nullptr;
}

void ValueExchange::keep(Round& round, const SharedBlob& value) {
  if (round.values.emplace(value->ref.hash, value).second) out_.add(action::ServeValue{value});
}

void ValueExchange::drop(Round& round, const Hash& name) {
  out_.add(action::DropValue{name});
  round.results.erase(name);
  round.values.erase(name);
}

void ValueExchange::hold(Round& round, std::string bytes, const Held& held) {
  const Hash random = hash_of("value" + entropy_.str() + std::to_string(++names_made_));
  const auto value = std::make_shared<const Blob>(Blob::unhashed_value(
      std::move(bytes), self_, Nonce::from(random.view().substr(0, sizeof(Nonce))).value()));
  keep(round, value);
  round.results[value->ref.hash] = held;
  report(pb::ValueReport::HELD, round.name.id, value->ref, &held);
}

void ValueExchange::result(const RoundName& name, Span span, ResultBytes data, std::uint32_t micros,
                           Duration held) {
  reports_.count_tasks(span.count);
  const auto has_room = [&] {
    std::uint64_t bytes = data.view.size();
    for (const auto& [id, round] : rounds_) {
      for (const auto& [blob, result] : round.results) bytes += round.values.at(blob)->ref.size;
    }
    return bytes <= most_held_bytes;
  };
  if (!name.joiner || data.view.size() <= limits::inline_bytes || !reports_.is_connected() || !has_room())
    return reports_.result(name, span, data, micros, held);
  Round& round = rounds_[name.id];
  round.name = name;
  round.own_shard = span.first;
  hold(round, data.take(), {span, true, micros, held});
}

void ValueExchange::withdraw_results() {
  reports_.withdraw_results();
  for (auto& [id, round] : rounds_) {
    if (!round.results.empty()) report(pb::ValueReport::FAILED, id);
    for (const auto& [name, held] : std::map(round.results)) {
      if (held.is_own)
        reports_.failure(id, held.span, pb::TaskFailure::REFUSED, "it has found a shard damaged");
      drop(round, name);
    }
  }
}

void ValueExchange::fetch(Round& round, const pb::Change::Fetch& order) {
  const auto blob = BlobRef::from(order.blob());
  if (!blob) return;
  if (round.wanted.erase(*blob) > 0 && !order.sources().empty()) round.from_peers.insert(*blob);
  round.fetching.insert(blob->hash);
  out_.add(action::LoadParameters{*blob, round.name.driver, addresses_.holders_in(order)});
}

void ValueExchange::on_order(const pb::Change::ValueOrder& order) {
  const auto found = rounds_.find(RoundId{order.round()});
  if (found == rounds_.end()) return;
  Round& round = found->second;
  if (order.has_fetch()) fetch(round, order.fetch());
  if (order.has_collect()) collect(round, Hash::from(order.collect()).value_or(Hash{}));
  if (order.has_end()) return end(found->first, order.end());
  if (!order.has_join() || !round.name.joiner) return;
  const pb::Change::ValueOrder::Join& join = order.join();
  for (const pb::Change::Fetch* operand : {&join.left(), &join.right()}) {
    if (!operand->sources().empty()) fetch(round, *operand);
  }
  round.joins.push_back({{join.shard(), join.count()}, {name_in(join.left()), name_in(join.right())}});
  start_joins(round);
}

void ValueExchange::on_loaded(const event::ParametersLoaded& loaded) {
  for (auto& [id, round] : rounds_) {
    if (round.fetching.erase(loaded.blob) == 0) continue;
    if (!loaded.content) {
      report(pb::ValueReport::FAILED, id);
      continue;
    }
    keep(round, loaded.content);
    const auto uses_it = [&](const Join& join) { return std::ranges::count(join.operands, loaded.blob) > 0; };
    if (std::ranges::none_of(round.joins, uses_it)) report(pb::ValueReport::FETCHED, id, loaded.content->ref);
    start_joins(round);
  }
}

void ValueExchange::start_joins(Round& round) {
  std::erase_if(round.joins, [&](const Join& join) {
    if (!std::ranges::all_of(join.operands, [&](const Hash& name) { return round.values.contains(name); }))
      return false;
    std::vector operands{round.values.at(join.operands[0]), round.values.at(join.operands[1])};
    for (const Hash& name : join.operands) {
      if (!round.results.contains(name) || !round.results.at(name).is_own) drop(round, name);
    }
    const auto done = [this, id = round.name.id, span = join.span,
                       connection = connection_](std::optional<std::string_view> joined) {
      if (connection != connection_ || !rounds_.contains(id)) return;
      joined ? hold(rounds_.at(id), std::string(*joined), {span, false})
             : report(pb::ValueReport::FAILED, id);
    };
    (*round.name.joiner)(round.own_shard, std::move(operands), done);
    return true;
  });
}

void ValueExchange::collect(Round& round, const Hash& name) {
  const auto held = round.results.find(name);
  if (held == round.results.end()) return;
  reports_.result(round.name, held->second.span, {round.values.at(name)->bytes}, held->second.micros,
                  held->second.held);
  reports_.hurry();
  drop(round, name);
}

void ValueExchange::end(RoundId id, bool sends_results) {
  Round& round = rounds_.at(id);
  // Its source may be the peer that has failed.
  for (const BlobRef& blob : round.from_peers) {
    if (sends_results && round.fetching.contains(blob.hash)) round.wanted.insert(blob);
  }
  for (const BlobRef& blob : round.wanted) out_.add(action::LoadParameters{blob, round.name.driver});
  for (const auto& [name, held] : std::map(round.results)) {
    if (held.is_own && sends_results) collect(round, name);
  }
  for (const auto& [name, value] : round.values) out_.add(action::DropValue{name});
  rounds_.erase(id);
}

void ValueExchange::on_connection_lost() {
  ++connection_;
  while (!rounds_.empty()) end(rounds_.begin()->first, false);
}

}  // namespace warmgrid::peer
