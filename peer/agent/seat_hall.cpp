#include "peer/agent/seat_hall.hpp"

#include <condition_variable>

#include "peer/agent/seat_process.hpp"
#include "peer/agent/stage.hpp"
#include "protocol/errors.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration trim_period = 1min;

// A value that one thread waits for, and another gives.
template <class Value>
class Awaited {
 public:
  void give(Value value) {
    const std::scoped_lock lock(mutex_);
    value_ = std::move(value);
    given_.notify_all();
  }
  std::optional<Value> wait(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    given_.wait(lock, stop, [&] { return value_.has_value(); });
    return std::move(value_);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any given_;
  std::optional<Value> value_;
};

}  // namespace

struct SeatHall::Seat {
  std::vector<action::WriteSeat> early;  // bounded by the streams' windows
  bool held = false;
  std::optional<SeatProcess> process;
  std::jthread thread;
};

SeatHall::SeatHall(const std::filesystem::path& folder, Parts parts)
    : folder_(std::filesystem::absolute(folder / "run")),
      the_(std::move(parts)),
      cache_(folder / "files"),
      trim_timer_(the_.loop, [this] {
        helper_.post([this] { cache_.trim(); });
        trim_timer_.set(Time::clock::now() + trim_period);
      }) {
  trim_timer_.set(Time::clock::now() + trim_period);
}

SeatHall::~SeatHall() {
  for (const auto& [id, seat] : seats_) {
    seat->process.reset();
    seat->thread.request_stop();
  }
}

void SeatHall::set_origin(const link::Endpoint& origin) {
  origin_ = origin;
  if (transfers_) transfers_->set_origin(origin);
}

SharedBlob SeatHall::fetch(const BlobRef& blob, const std::stop_token& stop) {
  if (std::filesystem::exists(the_.shards.path_of(blob.hash))) {
    const auto loaded = std::make_shared<Awaited<SharedBlob>>();
    the_.shards.load(blob.hash, [loaded](SharedBlob content) { loaded->give(std::move(content)); });
    if (SharedBlob content = loaded->wait(stop).value_or(nullptr); content && content->ref == blob)
      return content;
  }
  const auto fetched = std::make_shared<Awaited<transfer::Outcome>>();
  const transfer::TransferId download = transfers_->download(
      blob, {}, [fetched](transfer::Outcome outcome) { fetched->give(std::move(outcome)); },
      [this](std::uint64_t bytes) {
        the_.loop.post([this, bytes] { the_.emit(event::FetchProgress{bytes}); });
      });
  const auto outcome = fetched->wait(stop);
  if (!outcome) transfers_->cancel(download);
  if (!outcome || !outcome->blob)
    fail("it cannot fetch the job's files: {}", outcome ? outcome->error : "it was stopped");
  return outcome->blob;
}

void SeatHall::tend(WorkerId id, const pb::JobGrant& grant, const Confinement& terms,
                    const std::stop_token& stop) {
  const std::filesystem::path root = folder_ / fmt::format("seat-{}", raw(id) % (std::uint64_t{1} << 62));
  try {
    Stage stage(root, cache_, [&](const BlobRef& blob) { return fetch(blob, stop); }, stop);
    const auto child = std::make_shared<Child>(
        Child::Spec{root.string().append(kit_folder), "runner", root, terms, stage.lay_out(grant)});
    the_.loop.post([this, id, weak = std::weak_ptr(child)] {
      if (const auto started = weak.lock()) on_started(id, started);
    });
    Awaited<bool>().wait(stop);
    child->kill();
    child->await_end();
  } catch (const std::exception& error) {
    the_.loop.post([this, id, cause = printable(error.what())] { the_.emit(event::SeatFailed{id, cause}); });
    Awaited<bool>().wait(stop);
  }
  the_.loop.post([this, id] {
    seats_.erase(id);
    the_.emit(event::SeatCleared{id});
  });
}

void SeatHall::start(action::StartSeat& start, const Confinement& terms) {
  if (!transfers_) transfers_.emplace(the_.keys, nullptr, &the_.throttle).set_origin(origin_.value());
  (seats_[start.process] = std::make_unique<Seat>())->thread =
      std::jthread([this, terms, order = std::move(start)](const std::stop_token& stop) {
        tend(order.process, order.grant, terms, stop);
      });
}

void SeatHall::on_started(WorkerId id, const std::shared_ptr<Child>& child) {
  Seat& seat = *seats_.at(id);
  if (seat.thread.get_stop_token().stop_requested()) return;
  the_.warden.watch(id, child);
  seat.process.emplace(the_.loop, id, child, *transfers_, helper_, the_.emit).hold(seat.held);
  for (action::WriteSeat& write : std::exchange(seat.early, {})) act(write);
}

void SeatHall::act(action::WriteSeat& write) {
  Seat& seat = *seats_.at(write.process);
  the_.warden.expect_work();
  if (seat.process)
    seat.process->write(write.from, std::move(write.packet));
  else
    seat.early.push_back(std::move(write));
}

void SeatHall::act(action::HoldSeat& hold) {
  Seat& seat = *seats_.at(hold.process);
  seat.held = hold.hold;
  if (seat.process) seat.process->hold(hold.hold);
}

void SeatHall::act(action::ClearSeat& clear) {
  Seat& seat = *seats_.at(clear.process);
  seat.process.reset();
  the_.warden.forget(clear.process);
  seat.thread.request_stop();
}

}  // namespace warmgrid::peer
