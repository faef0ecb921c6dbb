// The driver's connection: greeting, what is sent and when, and outages.
#include <fmt/core.h>

#include "client/core/call_kinds.hpp"
#include "client/core/core.hpp"
#include "protocol/messages/messages.hpp"

namespace warmgrid::client {
namespace {

constexpr Duration floor_delay = 20ms;
// Peers hold large results until the driver has nearly come to them. A program that leaves its results lying
// for this long may be waiting for the round's end, so the rest then come regardless.
constexpr Duration first_take_patience = 200ms;
constexpr Duration next_take_patience = 30s;
constexpr Duration quiet_outage = 2s;  // a shorter one is not worth a word

}  // namespace

void Core::on_connected(Time now) {
  pb::DriverHello hello = about_;
  hello.set_session(session_.str());
  for (const auto& [number, call] : calls_) hello.add_open_requests(raw(number));
  for (const auto& [number, round] : rounds_) {
    if (round.in_flight || round.lingers) hello.add_open_requests(raw(number));
  }
  draft_.Clear();
  unacknowledged_ = 0;
  out_.actions.emplace_back(action::Send{uplink_.hello(hello.SerializeAsString(), now)});
}

void Core::on_lost(Time now) {
  if (uplink_.is_up()) lost_at_ = now;
  uplink_.on_lost();
  std::erase_if(out_.actions,
                [](const Action& action) { return std::holds_alternative<action::Send>(action); });
}

void Core::on_welcome(std::string_view bytes, Time now) {
  const auto welcome = uplink_.read_welcome(bytes, now);
  if (!welcome) {
    on_lost(now);
    out_.actions.emplace_back(action::Redial{});
    return;
  }
  if (welcome->has_successor()) successor_ = welcome->successor();
  if (!welcome->refusal().empty()) return on_refused(printable(welcome->refusal()));
  out_.actions.emplace_back(
      action::Welcomed{static_cast<std::uint16_t>(welcome->transfer_port()), welcome->wants_hashed_values()});
  last_notice_.clear();
  leaderless_.clear();
  given_up_ = false;
  for (auto& [call, floor] : floors_) floor.told = 0;
  for (auto& [number, call] : calls_) {
    call.uploads_to_earlier = call.uploading && call.blob && is_value(call.blob->ref.hash);
    if (!call.state.error && (!call.state.reply || holds_something(call.message))) unsent_.insert(number);
    if (!call.state.error && call.blob && is_value(call.blob->ref.hash)) absent_values_.insert(number);
  }
  for (const auto& [number, round] : rounds_) {
    if (round.in_flight) unsent_.insert(number);
    if (round.in_flight && round.sent) moved_.insert(number);
  }
}

void Core::on_refused(const std::string& why) {
  refusal_.emplace(Error::Kind::failed, "the coordinator refused this driver: " + why);
  fail_all(*refusal_);
}

bool Core::on_transfers_blocked(Duration outage, const std::string& address) {
  // With the control connection down too, that outage is the one to tell of.
  if (uplink_.is_up() && outage >= 2 * quiet_outage)
    notice("waiting for the coordinator's transfer port, " + address + ", which a firewall may be blocking");
  return outage < patience_;
}

void Core::notice(const std::string& text) {
  if (std::exchange(last_notice_, text) != text && !text.empty())
    out_.actions.emplace_back(action::Notice{text});
}

void Core::tell(pb::JobMessages talk) {
  if (!uplink_.is_up()) return;
  if (draft_.has_talk()) send_draft();
  *draft_.mutable_talk() = std::move(talk);
}

// They wait a moment for a message to go with.
void Core::add_floors(Time now) {
  if (std::ranges::all_of(floors_,
                          [](const auto& entry) { return entry.second.value() == entry.second.told; })) {
    floors_due_ = never;
    return;
  }
  floors_due_ = std::min(floors_due_, now + floor_delay);
  if (now < floors_due_ && draft_.submits().empty() && draft_.calls().empty()) return;
  floors_due_ = never;
  for (auto& [call, floor] : floors_) {
    if (std::exchange(floor.told, floor.value()) == floor.value()) continue;
    pb::Floor& news = *draft_.add_floors();
    news.set_state(raw(call));
    news.set_version(floor.told);
  }
}

void Core::add_positions(Time now) {
  for (auto next = paced_.begin(); next != paced_.end();) {
    const RequestNumber number = *next++;
    Round& round = rounds_.at(number);
    if (round.attended == never || (round.answers.is_attended && !round.answers.has_next()))
      round.attended = now;
    // A slow taker may cost a round a quarter of its time, and no more.
    if (round.paced_until == never && round.options.deadline != never)
      round.paced_until = now + (round.options.deadline - now) / 4;
    const Time due =
        std::min(round.paced_until,
                 round.attended + (round.answers.is_attended ? next_take_patience : first_take_patience));
    if (now < due) {
      out_.wake_at = std::min(out_.wake_at, due);
      continue;
    }
    round.message.clear_result_window();
    paced_.erase(number);
    moved_.insert(number);
  }
  for (const RequestNumber number : std::exchange(moved_, {})) {
    const auto round = rounds_.find(number);
    if (round == rounds_.end()) continue;
    pb::Position& taken = *draft_.add_taken();
    taken.set_round(raw(number));
    taken.set_shard(round->second.answers.position());
    if (round->second.message.result_window() == 0) draft_.add_unattended(raw(number));
  }
}

void Core::send_draft() {
  std::string bytes = draft_.SerializeAsString();
  draft_.Clear();
  if (!bytes.empty()) out_.actions.emplace_back(action::Send{std::move(bytes)});
}

// In the order of their numbers, so a round follows the grant that it names. One that may need a value waits
// for it.
void Core::send_unsent() {
  std::size_t size = 0;
  for (; !unsent_.empty(); unsent_.erase(unsent_.begin())) {
    const RequestNumber number = *unsent_.begin();
    if (const auto round = rounds_.find(number); round != rounds_.end()) {
      if (!absent_values_.empty() && *absent_values_.begin() < number) return;
      pb::Submit& submit = *draft_.add_submits() = round->second.message;
      if (std::exchange(round->second.sent, true)) {
        const std::vector<ShardIndex> shards = round->second.answers.unanswered();
        submit.mutable_shards()->Assign(shards.begin(), shards.end());
        round->second.lingers = round->second.answers.resent = true;
      }
      size += submit.ByteSizeLong();
    } else if (Call& call = calls_.at(number); !call.state.error) {
      size += (*draft_.add_calls() = call.message).ByteSizeLong();
      call.message.set_resent(true);
    }
    if (size < limits::batch_bytes) continue;
    send_draft();
    size = 0;
  }
}

Output Core::flush(Time now) {
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const Answers& answers = rounds_.at(deadlines_.begin()->second).answers;
    stop_round(deadlines_.begin()->second,
               {Error::Kind::deadline, fmt::format("the deadline passed with {} of {} unanswered{}{}",
                                                   answers.missing(), count_of(answers.size(), "task"),
                                                   last_notice_.empty() ? "" : ", while ", last_notice_)});
  }
  const Uplink::Due due = uplink_.poll(now);
  if (due == Uplink::Due::redial) {
    on_lost(now);
    out_.actions.emplace_back(action::Redial{});
  }
  if (uplink_.is_up()) {
    if (due == Uplink::Due::heartbeat) draft_.set_heartbeat(true);
    if (unacknowledged_ >= limits::credit_step)
      draft_.set_acknowledged_bytes(std::exchange(unacknowledged_, 0));
    send_unsent();
    add_floors(now);
    out_.wake_at = floors_due_;
    add_positions(now);
    send_draft();
  } else if (now >= lost_at_ + patience_) {
    given_up_ = true;
    fail_all({Error::Kind::failed,
              fmt::format(
                  "the coordinator has been out of reach for {} s; start it again (`warmgrid up`) and retry",
                  (now - lost_at_) / 1s)});
  } else if (now >= lost_at_ + quiet_outage) {
    if (!refusal_)
      notice(leaderless_.empty()
                 ? "waiting for the coordinator, which is out of reach; `warmgrid up` on its PC starts it"
                 : "waiting for a leader: " + leaderless_);
    out_.wake_at = lost_at_ + patience_;
  } else {
    out_.wake_at = lost_at_ + std::min(quiet_outage, patience_);
  }
  out_.wake_at =
      std::min({out_.wake_at, uplink_.wake_at(), deadlines_.empty() ? never : deadlines_.begin()->first});
  return std::exchange(out_, {});
}

}  // namespace warmgrid::client
