#include "sim/user.hpp"

namespace warmgrid::sim {
namespace {

constexpr std::size_t most_open_rounds = 64;
constexpr Duration put_retry_period = 5s;
constexpr std::uint64_t first_user_stream = 500;

bool mentions(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(
      phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string_view::npos; });
}

}  // namespace

User::User(World& world, const Scenario& scenario, std::uint32_t number, Outcome& outcome)
    : world_(world),
      work_(scenario.work),
      outcome_(outcome),
      host_(world.add_driver(fmt::format("driver-{}", number + 1),
                             {.up = scenario.pool.coordinator_bandwidth})),
      random_(scenario.seed, first_user_stream + number),
      shards_(world.make_shards(work_.shards, work_.shard_size)) {}

void User::start(Time origin) {
  if (host_.is_running()) return;
  origin_ = origin;
  host_.start();
  put();
  host_.after(random_.between({}, work_.round_period), [this] { tick(); });
}

void User::crash(bool silently) {
  host_.stop(silently);
  data_.reset();
  open_rounds_ = 0;
}

std::string User::awaited() const {
  if (open_rounds_ > 0) return count_of(open_rounds_, "round");
  return putting_ ? "its put" : "";
}

void User::put() {
  putting_ = true;
  host_.put(
      host_.name(), shards_, work_.replicas, [this](std::optional<Handle> handle, const std::string& error) {
        if (handle) return on_put(std::move(*handle));
        world_.oracle.note(host_.name(), "put failed: " + error);
        if (!mentions(error, {"no peer is ready", "too big for the pool", "no space left", "lost a shard"})) {
          world_.oracle.violation("{} could not put its dataset: {}", host_.name(), error);
        }
        host_.after(put_retry_period, [this] { put(); });
      });
}

void User::on_put(Handle handle) {
  // As in the driver library, a version is held until the last round on it has ended.
  const auto old = std::exchange(data_, std::make_shared<Held>(Held{std::move(handle)}));
  if (old && old->rounds == 0) close(*old);
  if (work_.mixed) open_state();
  pb::Call await;
  await.set_await_resident(raw(data_->handle.version));
  host_.call(await, [this](RequestNumber number, const client::CallState&) {
    host_.release(number);
    putting_ = false;
    was_resident_ = true;
    for (const BlobRef& shard : shards_) world_.oracle.watch(shard.hash, 1);
    for (const BlobRef& shard : std::exchange(watched_, shards_)) world_.oracle.watch(shard.hash, -1);
  });
}

void User::open_state() {
  host_.open_state(data_->handle,
                   [this, data = data_](RequestNumber number, const client::CallState& opened) {
                     if (opened.error || data != data_) return host_.release(number);
                     data->state = number;
                     data->updates = opened.reply->state().version();
                     if (data->updates < answered_updates_[data->handle.version])
                       world_.oracle.violation("{} has lost an update", host_.name());
                   });
}

void User::close(const Held& data) {
  host_.release(data.state);
  host_.close(data.handle);
}

RoundSpec User::next_round() {
  RoundSpec spec{
      .order = {.salt = random_.bits(), .task_micros = static_cast<std::uint64_t>(work_.task_time / 1us)}};
  if (!work_.mixed) return spec;
  if (raw(data_->state) != 0 && random_.chance(0.3)) {
    spec.state = data_->state;
    spec.is_update = random_.chance(0.7);
    spec.order.salt = spec.state_version = data_->updates += spec.is_update ? 1 : 0;
    return spec;
  }
  const auto any_shard = [&] { return static_cast<ShardIndex>(random_.below(work_.shards)); };
  if (random_.chance(0.2)) spec.shards = {any_shard()};
  if (random_.chance(0.03)) spec.order.task_micros *= 100;
  if (random_.chance(0.03)) spec.order.poison = any_shard();
  if (random_.chance(0.03)) {
    spec.order.result_bytes = limits::inline_bytes + random_.below(2);
    spec.result_window = static_cast<std::uint32_t>(random_.below(4 * limits::inline_bytes));
    if (random_.chance(0.5)) spec.order.task_micros = 100;
  }
  if (random_.chance(0.02)) spec.padding = limits::inline_bytes;
  spec.folds = random_.chance(0.5);
  spec.is_broadcast = random_.chance(0.05);
  spec.is_hashed = random_.chance(0.5);
  if (random_.chance(0.15)) {
    spec.padding = spec.order.result_bytes = limits::inline_bytes + 1;
    spec.folds = true;
  }
  if (random_.chance(0.1)) spec.deadline = random_.between({}, 10 * work_.task_time);
  return spec;
}

void User::tick() {
  if (!asking_) return;
  host_.after(work_.mixed ? random_.exponential(work_.round_period) : work_.round_period, [this] { tick(); });
  if (!data_ || !was_resident_ || open_rounds_ >= most_open_rounds) {
    ++outcome_.rounds_skipped;
    if (was_resident_) ++outcome_.rounds_missed;
    return;
  }
  if (work_.mixed && !putting_ && random_.chance(0.02)) {
    for (BlobRef& shard : shards_) {
      if (random_.chance(0.3)) shard = world_.make_shards(1, work_.shard_size)[0];
    }
    // Equal shards are one blob but two tasks.
    shards_[random_.below(shards_.size())] = shards_[0];
    put();
  }
  for (int burst = work_.mixed && random_.chance(0.1) ? 5 : 1; burst > 0; --burst) {
    const RoundSpec spec = next_round();
    ++open_rounds_;
    ++data_->rounds;
    host_.round(data_->handle, spec, [this, data = data_, spec](const RoundReport& report) {
      --open_rounds_;
      judge(data->handle, spec, report);
      if (--data->rounds == 0 && data != data_) close(*data);
    });
  }
}

// Only an injected fault that the grid cannot hide may reach a driver.
void User::judge(const Handle& data, const RoundSpec& spec, const RoundReport& report) {
  outcome_.wrong += report.wrong;
  if (std::uint64_t& answered = answered_updates_[data.version]; spec.is_update && !report.error)
    answered = std::max(answered, spec.state_version);
  if (report.error || !report.failures.empty()) ++outcome_.rounds_failed;
  for (const pb::TaskFailure& failure : report.failures) {
    if (failure.tried_on_size() > 3)
      world_.oracle.violation("a task was tried {} times", failure.tried_on_size());
    if (failure.shard() == spec.order.poison ||
        mentions(failure.message(), {"this PC is broken", "SIGKILL", "no space left"}))
      continue;
    world_.oracle.violation("shard {} of {} failed through no fault of its own: {}", failure.shard(),
                            data.name, failure.message());
  }
  if (report.error) {
    const std::string_view why = report.error->what();
    const bool replaced = mentions(why, {"replaced", "opened again or removed"}) &&
                          (putting_ || data.version != data_->handle.version || spec.state != data_->state);
    if (report.error->kind() == Error::Kind::deadline ? !spec.deadline
                                                      : !replaced && !mentions(why, {"no space left"})) {
      world_.oracle.violation("a round of {} failed: {}", data.name, why);
    }
  } else if (report.failures.empty()) {
    outcome_.rounds.push_back({world_.timeline.now() - report.took - origin_, report.took});
  }
}

}  // namespace warmgrid::sim
