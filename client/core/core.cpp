#include "client/core/core.hpp"

#include <fmt/core.h>

#include "base/invariant.hpp"
#include "client/core/call_kinds.hpp"
#include "protocol/messages/messages.hpp"

namespace warmgrid::client {
namespace {

std::size_t size_of(const pb::Payload& payload) { return payload.data().size() + payload.blob().size(); }

}  // namespace

Error unanswered_change(std::string_view why) {
  return {Error::Kind::unfinished,
          fmt::format("{}. The change may have been made, so look before you repeat it", why)};
}

Core::Core(const Credentials& credentials, const Seed& entropy, Duration patience, Time now,
           pb::DriverHello about)
    : uplink_(credentials, pb::Hello::DRIVER, entropy),
      session_(
          SessionId::from(hash_of("session" + entropy.str()).view().substr(0, sizeof(SessionId))).value()),
      patience_(patience),
      about_(std::move(about)),
      lost_at_(now) {}

RequestNumber Core::call(pb::Call call) {
  const RequestNumber number = next_id(last_number_);
  call.set_number(raw(number));
  calls_.emplace(number, Call{.message = std::move(call), .state = {.error = refusal_}});
  unsent_.insert(number);
  return number;
}

RequestNumber Core::store(SharedBlob blob, bool keep) {
  pb::Call pin;
  blob->ref.write_to(*pin.mutable_pin());
  Call& entry = calls_.at(call(std::move(pin)));
  entry.blob = std::move(blob);
  entry.keep_blob = keep;
  return last_number_;
}

RequestNumber Core::submit(pb::Submit submit, const RoundOptions& options) {
  const RequestNumber number = next_id(last_number_);
  submit.set_number(raw(number));
  submit.set_ordinal(++last_ordinal_);
  if (submit.shards_size() != 1) submit.set_result_window(options.result_window);
  Answers answers({submit.shards().begin(), submit.shards().end()}, options.dataset_shards);
  answers.error = refusal_;
  Round& round =
      rounds_.emplace_hint(rounds_.end(), number, Round{std::move(submit), std::move(answers), options})
          ->second;
  if (const auto floor = floors_.find(RequestNumber{round.message.state()}); floor != floors_.end()) {
    floor->second.head = round.message.state_version();
    floor->second.needs[number] = floor->second.head - (round.message.is_update() ? 1 : 0);
  }
  if (!refusal_) launch(number, round);
  return number;
}

bool Core::has_room() const {
  return rounds_in_flight_ < limits::rounds_in_flight && tasks_in_flight_ < limits::tasks_in_flight &&
         bytes_in_flight_ < limits::parameter_bytes_in_flight;
}

void Core::launch(RequestNumber number, Round& round) {
  unsent_.insert(unsent_.end(), number);
  if (std::exchange(round.in_flight, true)) return;
  ++rounds_in_flight_;
  tasks_in_flight_ += round.answers.size();
  bytes_in_flight_ += size_of(round.message.parameters());
  if (round.options.deadline != never) deadlines_.emplace(round.options.deadline, number);
}

void Core::land(RequestNumber number, Round& round) {
  if (!std::exchange(round.in_flight, false)) return;
  --rounds_in_flight_;
  tasks_in_flight_ -= round.answers.size();
  bytes_in_flight_ -= size_of(round.message.parameters());
  deadlines_.erase({round.options.deadline, number});
  unsent_.erase(number);
  paced_.erase(number);
}

void Core::check_invariants() const {
  std::pair<std::size_t, std::size_t> flying;
  for (const auto& [number, round] : rounds_) {
    invariant(round.in_flight || !unsent_.contains(number), "only rounds in flight wait to be sent");
    if (round.in_flight) flying = {flying.first + 1, flying.second + round.answers.size()};
  }
  invariant(flying == std::pair(rounds_in_flight_, tasks_in_flight_),
            "the window counts the rounds in flight");
}

void Core::lift_floor(RequestNumber number, const Round& round) {
  if (const auto floor = floors_.find(RequestNumber{round.message.state()}); floor != floors_.end())
    floor->second.needs.erase(number);
}

void Core::stop_round(RequestNumber number, const Error& why) {
  Round& round = rounds_.at(number);
  if (!round.answers.error) round.answers.error = why;
  out_.gave_up = true;
  if (round.sent && (round.in_flight || round.lingers)) draft_.add_releases(raw(number));
  round.lingers = false;
  lift_floor(number, round);
  land(number, round);
}

bool Core::pop(RequestNumber number) {
  Round& round = rounds_.at(number);
  round.answers.pop();
  round.attended = never;
  // After the last comes the round's release.
  return round.lingers && !round.answers.all_taken() && moved_.insert(number).second;
}

void Core::ask_again(RequestNumber number) {
  Round& round = rounds_.at(number);
  round.answers.forget_next();
  if (!round.answers.error) launch(number, round);
}

bool Core::release(RequestNumber number) {
  const bool was_full = !has_room();
  if (const auto round = rounds_.find(number); round != rounds_.end()) {
    if (round->second.sent && (round->second.in_flight || round->second.lingers))
      draft_.add_releases(raw(number));
    lift_floor(number, round->second);
    land(number, round->second);
    rounds_.erase(round);
  } else if (const auto call = calls_.extract(number)) {
    unsent_.erase(number);
    floors_.erase(number);
    absent_values_.erase(number);
    if (holds_something(call.mapped().message) || call.mapped().message.has_commit() ||
        !call.mapped().state.reply)
      draft_.add_releases(raw(number));
  }
  return was_full || !unsent_.empty() || !floors_.empty() || !draft_.releases().empty();
}

bool Core::may_have_changed(RequestNumber number) const {
  const Call& call = calls_.at(number);
  return call.message.resent() && changes_the_grid(call.message);
}

void Core::close() {
  if (refusal_) return;
  fail_all(refusal_.emplace(Error::Kind::failed, "the connection has been closed"));
  for (auto& [number, call] : calls_) call.state.error = refusal_;
  say_goodbye();
}

void Core::fail_all(const Error& error) {
  out_.gave_up = true;
  for (auto& [number, call] : calls_) {
    if (call.state.is_over()) continue;
    call.state.error = may_have_changed(number) ? unanswered_change(error.what()) : error;
  }
  for (auto& [number, round] : rounds_) {
    if (round.in_flight) stop_round(number, error);
  }
}

}  // namespace warmgrid::client
