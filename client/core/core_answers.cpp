// What the coordinator sends to a driver: replies, results, and doubts about earlier results.
#include <fmt/core.h>

#include "client/core/core.hpp"
#include "protocol/messages/messages.hpp"
#include "protocol/messages/results.hpp"

namespace warmgrid::client {
namespace {

Error doubt_error(const std::map<std::string, std::pair<std::uint64_t, std::uint64_t>>& doubts) {
  std::string text;
  for (const auto& [cause, rounds] : doubts)
    text += fmt::format("the results of {} are in doubt, since {}; ",
                        name_rounds(rounds.first, rounds.second), cause);
  return {Error::Kind::doubt, text + "run that work again"};
}

Error error_of(const pb::Reply::Failure& failure) {
  if (failure.unfinished()) return {Error::Kind::unfinished, printable(failure.message())};
  if (failure.cancelled()) return {Error::Kind::cancelled, printable(failure.message())};
  return {failure.bad_input() ? Error::Kind::input : Error::Kind::failed, printable_lines(failure.message())};
}

}  // namespace

void Core::on_received(std::string_view bytes, Time now) {
  if (uplink_.is_greeting()) return on_welcome(bytes, now);
  if (!uplink_.is_up()) return;
  pb::ToDriver message;
  if (!parse(message, bytes) || !std::ranges::all_of(message.results(), is_well_formed)) {
    on_lost(now);
    out_.actions.emplace_back(action::Redial{});
    return;
  }
  uplink_.on_message();
  unacknowledged_ += bytes.size();
  for (pb::Reply& reply : *message.mutable_replies()) on_reply(reply);
  for (pb::Results& results : *message.mutable_results()) on_results(results, now);
  for (const pb::Doubt& doubt : message.doubts()) on_doubt(doubt);
  if (message.has_talk()) out_.actions.emplace_back(action::Heard{std::move(*message.mutable_talk())});
}

void Core::on_reply(pb::Reply& reply) {
  const RequestNumber number{reply.number()};
  if (reply.has_waiting()) return notice(printable(reply.waiting()));
  if (reply.has_notice()) return notice(printable(reply.notice()));
  if (reply.has_cancelled_by()) return about_.set_cancelled_by(reply.cancelled_by());
  if (reply.has_logged() && rounds_.contains(number)) answers_of(number).logged = true;
  if (reply.has_liar()) {
    if (rounds_.contains(number)) answers_of(number).liars.insert(reply.liar().peer());
    return notice(fmt::format("{} gave a wrong result for shard {}, and is quarantined",
                              printable(reply.liar().peer()), reply.liar().shard()));
  }
  if (reply.has_failure() && rounds_.contains(number)) return stop_round(number, error_of(reply.failure()));
  const auto found = calls_.find(number);
  if (found == calls_.end()) return;
  Call& call = found->second;
  if (reply.has_present() && !reply.present() && call.blob) {
    if (!std::exchange(call.uploading, true)) out_.actions.emplace_back(action::Upload{number, call.blob});
    return;
  }
  absent_values_.erase(number);
  if (call.state.is_over()) return;
  if (reply.has_progress()) {
    call.state.progress = reply.progress();
  } else if (reply.has_failure()) {
    call.state.error = error_of(reply.failure());
  } else {
    if (reply.has_opened() && call.message.has_open())
      call.message.mutable_open()->set_version(reply.opened().version());
    if (reply.has_state() && call.message.has_open_state()) {
      call.message.mutable_open_state()->set_id(reply.state().id());
      floors_[number].head = reply.state().version();
    }
    if (!call.keep_blob) call.blob.reset();
    call.state.reply = std::move(reply);
  }
}

void Core::on_uploaded(RequestNumber number, const std::string& error) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) return;
  Call& call = found->second;
  call.uploading = false;
  if (std::exchange(call.uploads_to_earlier, false)) return void(unsent_.insert(number));
  absent_values_.erase(number);
  if (!call.keep_blob) call.blob.reset();
  if (call.state.is_over()) return;
  if (error.empty())
    call.state.reply.emplace().set_present(false);
  else
    call.state.error.emplace(Error::Kind::failed,
                             "the coordinator could not store the data: " + printable(error));
}

void Core::on_results(pb::Results& results, Time now) {
  const RequestNumber number{results.round()};
  const auto found = rounds_.find(number);
  if (found == rounds_.end() || !found->second.in_flight) return;
  has_unconfirmed_ = true;
  Round& round = found->second;
  for (pb::TaskOutput& output : *results.mutable_outputs()) {
    printed_bytes_ += output.ByteSizeLong();
    if (printed_bytes_ <= 8 * limits::round_output_bytes) printed_.push_back({number, std::move(output)});
  }
  std::size_t position = 0;
  for_each_result(results, [&](Span span, std::string_view data) {
    round.answers.add(span, std::string(data),
                      position < results.trusted().size() && results.trusted()[position] == 1);
    ++position;
  });
  for (const pb::Results::Large& large : results.large()) {
    if (const auto blob = BlobRef::from(large.blob()))
      round.answers.add(span_of(large), *blob, large.trusted());
    round.lingers = round.answers.has_large = true;
    if (round.message.result_window() != 0) paced_.insert(number);
  }
  for (const pb::TaskFailure& failure : results.failures()) {
    round.answers.add({failure.shard()}, std::make_shared<const pb::TaskFailure>(failure));
  }
  if (results.has_trace()) {
    round.answers.trace.reset(results.release_trace());
    round.answers.traced = now;
  }
  if (round.answers.first_failure() && !round.options.keep_going)
    stop_round(number, {Error::Kind::task, "a task failed"});
  if (round.answers.missing() > 0) return;
  // A large result may have to be made again.
  if (!round.answers.has_large) lift_floor(number, round);
  land(number, round);
}

std::optional<RequestNumber> Core::confirm() {
  if (refusal_ || !std::exchange(has_unconfirmed_, false)) return std::nullopt;
  pb::Call message;
  message.set_confirm(true);
  return call(std::move(message));
}

std::optional<Error> Core::take_doubt() {
  if (doubts_.empty()) return std::nullopt;
  return doubt_error(std::exchange(doubts_, {}));
}

// What has not been taken is asked for again. A round that is no longer open is taken to have been used.
void Core::on_doubt(const pb::Doubt& doubt) {
  if (!seen_doubts_.insert(doubt.id()).second) return;
  const auto mark = [&](std::uint64_t first, std::uint64_t last) {
    if (first > last) return;
    auto& rounds = doubts_.try_emplace(printable(doubt.cause()), first, last).first->second;
    rounds = {std::min(rounds.first, first), std::max(rounds.second, last)};
  };
  std::vector<RequestNumber> spoilt;
  std::uint64_t next = std::max<std::uint64_t>(doubt.first(), 1);
  for (auto& [number, round] : rounds_) {
    const std::uint64_t ordinal = round.message.ordinal();
    if (ordinal < next || ordinal > doubt.last()) continue;
    mark(std::exchange(next, ordinal + 1), ordinal - 1);
    std::vector<ShardIndex> shards;
    for (const pb::Doubt::Task& task : doubt.tasks()) {
      if (task.version() == round.message.version()) shards.push_back(task.shard());
    }
    if (shards.empty() && !doubt.tasks().empty()) continue;
    if (round.answers.has_taken_any(shards)) {
      mark(ordinal, ordinal);
      if (!round.answers.all_taken()) spoilt.push_back(number);
    } else if (!round.answers.error) {
      const std::size_t missing = round.answers.missing();
      round.answers.forget(shards);
      if (round.answers.missing() > missing) launch(number, round);
    }
  }
  mark(next, std::min(doubt.last(), last_ordinal_));
  for (const RequestNumber number : spoilt) stop_round(number, doubt_error(doubts_));
}

}  // namespace warmgrid::client
