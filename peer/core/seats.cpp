#include "peer/core/seats.hpp"

#include "protocol/batch.hpp"
#include "protocol/change.hpp"
#include "protocol/grant.hpp"
#include "protocol/limits.hpp"
#include "warmgrid/error.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration lonely_patience = 1h;

}  // namespace

void Seats::launch(const pb::Launch& launch, const Revoked& revoked, const std::string& obstacle) {
  const SeatKey key = seat_of(launch);
  if (seats_.contains(key)) return reports_.seat(seats_.at(key).report);
  Seat refused;
  Seat& seat = seats_.size() < 2 * limits::seats_per_peer ? seats_[key] : refused;
  name_seat(seat.report, key);
  if (&seat == &refused) return end(seat, pb::SeatReport::LOST, "it has too many jobs");
  if (!obstacle.empty()) return end(seat, pb::SeatReport::LOST, obstacle);
  try {
    VerifiedJob job = verify_job(grid_, launch.proof());
    if (revoked.keys.contains(job.user.signing_key))
      return end(seat, pb::SeatReport::UNFIT, "the user's key is revoked");
    seat.user = job.user.signing_key;
    seat.process = next_id(last_process_);
    wanted_[last_process_] = key;
    processes_[last_process_] = {
        .worker = last_process_, .user = job.user.name, .tasks = 1, .job = raw(key.job)};
    out_.add(action::StartSeat{last_process_, std::move(job.grant),
                               launch.has_placing() ? std::optional(launch.placing()) : std::nullopt});
  } catch (const Error& error) {
    out_.add(action::Log{std::string("refused a job: ") + error.what()});
    end(seat, pb::SeatReport::UNFIT, error.what());
  }
}

void Seats::end(Seat& seat, pb::SeatReport::State state, const std::string& cause) {
  if (seat.report.state() != pb::SeatReport::TAKEN) return;
  if (const auto process = std::exchange(seat.process, std::nullopt)) {
    wanted_.erase(*process);
    out_.add(action::ClearSeat{*process});
  }
  seat.streams.clear();
  seat.report.set_state(state);
  seat.report.set_cause(cause.substr(0, KiB));
  reports_.seat(seat.report);
}

void Seats::vacate(SeatKey key) {
  const auto seat = seats_.extract(key);
  if (!seat || !seat.mapped().process) return;
  wanted_.erase(*seat.mapped().process);
  out_.add(action::ClearSeat{*seat.mapped().process});
}

void Seats::lose_all(const std::string& cause) {
  for (auto& [key, seat] : seats_) end(seat, pb::SeatReport::LOST, cause);
}

void Seats::on_revocations(const Revoked& revoked) {
  for (auto& [key, seat] : seats_) {
    if (revoked.keys.contains(seat.user)) end(seat, pb::SeatReport::UNFIT, "the user's key is revoked");
  }
}

Seats::Seat* Seats::seat_with(WorkerId process) {
  const auto found = wanted_.find(process);
  return found == wanted_.end() ? nullptr : &seats_.at(found->second);
}

Stream* Seats::stream_of(Seat& seat, SeatNumber other) {
  if (other == peer_seat) return nullptr;
  if (!seat.streams.contains(other) && seat.streams.size() >= limits::seats_per_job) return nullptr;
  return &seat.streams.try_emplace(other, seat_of(seat.report), other).first->second;
}

void Seats::on_parcel(pb::Parcel& parcel) {
  parcel_bytes_ += parcel.ByteSizeLong();
  if (parcel_bytes_ >= limits::credit_step) reports_.parcels_taken(std::exchange(parcel_bytes_, 0));
  const auto seat = seats_.find({JobId{parcel.job()}, parcel.to()});
  if (seat == seats_.end() || !seat->second.process) return;
  Stream* stream = stream_of(seat->second, parcel.from());
  if (stream == nullptr) return;
  for (pb::Packet& packet : stream->receive(parcel))
    out_.add(action::WriteSeat{*seat->second.process, parcel.from(), std::move(packet)});
}

void Seats::on(event::SeatPacket packet, Time) {
  Seat* seat = seat_with(packet.process);
  if (Stream* stream = seat != nullptr ? stream_of(*seat, packet.to) : nullptr)
    stream->send(std::move(packet.packet));
}

void Seats::on(const event::SeatTook& took, Time) {
  if (Seat* seat = seat_with(took.process); seat != nullptr && took.from != peer_seat)
    seat->streams.at(took.from).take();
}

void Seats::on(const event::SeatNews& news, Time) {
  Seat* seat = seat_with(news.process);
  if (seat == nullptr) return;
  if (news.report.has_checkpoint()) seat->report.clear_checkpoint();
  seat->report.MergeFrom(news.report);
  seat->report.set_state(pb::SeatReport::TAKEN);
  if (news.report.state() != pb::SeatReport::TAKEN)
    return end(*seat, news.report.state(), news.report.cause());
  if (news.report.has_checkpoint()) reports_.seat(seat->report);
}

void Seats::nudge(const pb::Nudge& nudge) {
  const auto seat = seats_.find(seat_of(nudge));
  pb::Packet packet;
  packet.mutable_body()->set_data(nudge.SerializeAsString());
  if (seat != seats_.end() && seat->second.process)
    out_.add(action::WriteSeat{*seat->second.process, peer_seat, std::move(packet)});
}

void Seats::peek(const pb::Errand& errand) {
  const auto seat = seats_.find(seat_of(errand.peek()));
  if (seat != seats_.end() && seat->second.process)
    return out_.add(action::PeekSeat{*seat->second.process, errand});
  pb::ErrandReport report;
  report.set_id(errand.id());
  reports_.errand_report(report);
}

void Seats::on(const event::SeatCleared& cleared, Time) { processes_.erase(cleared.process); }

void Seats::describe(pb::PeerHello& hello) {
  parcel_bytes_ = 0;
  for (const auto& [key, seat] : seats_) *hello.add_seats() = seat.report;
}

void Seats::add_to(std::vector<Activity::Running>& running) const {
  for (const auto& [id, process] : processes_) running.push_back(process);
}

void Seats::flush(bool connected, Time now) {
  alone_since_ = connected || wanted_.empty() ? never : std::min(alone_since_, now);
  if (alone_since_ != never && out_.is_due(alone_since_ + lonely_patience, now))
    lose_all("it lost the coordinator for an hour");
  for (auto& [key, seat] : seats_) {
    bool full = false;
    for (auto& [other, stream] : seat.streams) {
      if (connected)
        out_.wake_at = std::min(
            out_.wake_at, stream.flush(now, [&](pb::Parcel parcel) { reports_.parcel(std::move(parcel)); }));
      full |= stream.is_full();
    }
    if (seat.process && update(seat.held, full)) out_.add(action::HoldSeat{*seat.process, full});
  }
}

}  // namespace warmgrid::peer
