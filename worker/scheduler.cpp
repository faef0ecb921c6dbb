#include "worker/scheduler.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace warmgrid::worker {
namespace {

bool covers(const wire::Cancel& range, std::uint64_t task) {
  return task >= range.first_task && task - range.first_task < range.tasks;
}

}  // namespace

void Scheduler::ThreadState::sleep() {
  while (sem_wait(&wake_) != 0) {
  }
}

Scheduler::Scheduler(std::size_t threads, Alarm& alarm) : alarm_(alarm), threads_(threads) {
  asleep_.reserve(threads);
}

void Scheduler::submit(const wire::Run& run, std::shared_ptr<const Request> request,
                       std::vector<ShardRef> slots) {
  if (slots.empty()) return;
  const std::lock_guard lock(mutex_);
  Lane& lane = lane_of(run.lane);
  if (!lane.has_work()) {
    lane.used = std::max(lane.used, floor_);
    waiting_.push_back(&lane);
  }
  const Duration estimate = request->operation == lane.last_operation ? lane.estimate : brief;
  queued_ += slots.size();
  expected_ += estimate * std::ssize(slots);
  auto& queue = (run.flags & wire::Run::urgent) != 0 ? lane.urgent : lane.ordinary;
  queue.push_back({.request = std::move(request),
                   .first_task = run.first_task,
                   .slots = std::move(slots),
                   .estimate = estimate,
                   .alone = (run.flags & wire::Run::alone) != 0});
}

Scheduler::Lane& Scheduler::lane_of(std::uint32_t number) {
  if (lanes_.size() >= remembered_lanes && !lanes_.contains(number)) {
    std::erase_if(lanes_, [](const auto& lane) {
      return !lane.second.has_work() && lane.second.deferred.empty() && lane.second.running == 0;
    });
  }
  return lanes_[number];
}

void Scheduler::next(ThreadState& own, Duration spent) {
  std::unique_lock lock(mutex_);
  if (std::exchange(own.woken_, false)) --waking_;
  const bool held_others_up = own.work.alone || spent >= brief;
  if (own.work.kind != Work::Kind::none) finish(own, spent);
  if (stopping_) {
    own.work.kind = Work::Kind::stop;
    return;
  }
  if (!exclusive_) assign(own);
  if (own.work.kind == Work::Kind::none) {
    asleep_.push_back(&own);
    return;
  }
  ++running_;
  if (asleep_.empty() || startable() == 0) return;
  if (held_others_up) return wake(lock, startable());
  lock.unlock();
  alarm_.set();  // this work may be long after all
}

void Scheduler::finish(ThreadState& own, Duration spent) {
  --running_;
  exclusive_ = false;
  if (Lane* const lane = std::exchange(own.lane_, nullptr)) {
    --lane->running;
    lane->used += own.work.alone ? spent * std::ssize(threads_) : spent;
    spent /= static_cast<Duration::rep>(1 + own.work.followers_ended);
    lane->quick_calls = spent < quick ? lane->quick_calls + 1 : 0;
    // A second thread would pay for a call of its own.
    if (own.work.followers_ended > 0) spent /= 4;
    return_followers(own, *lane);
    // Time that no other lane wanted is not held against this one.
    if (waiting_.size() == (lane->has_work() ? 1 : 0)) floor_ = std::max(floor_, lane->used);
    // Quick to rise and slower to fall, since too few threads cost more than too many.
    const bool same = std::exchange(lane->last_operation, own.operation_) == own.operation_;
    lane->estimate = std::min(brief, same ? std::max(spent, lane->estimate * 3 / 4) : spent);
  }
  let_go_locked(std::move(own.work.slot));
  own.work = {};
}

void Scheduler::return_followers(ThreadState& own, Lane& lane) {
  Work& work = own.work;
  for (std::size_t i = 0; i < work.followers_ended; ++i) let_go_locked(std::move(work.followers[i]));
  const std::size_t left = work.followers.size() - work.followers_ended;
  if (left == 0) return;
  if (!lane.has_work()) waiting_.push_back(&lane);
  queued_ += left;
  expected_ += brief * static_cast<Duration::rep>(left);
  lane.first_queue().push_front({.request = std::move(work.request),
                                 .first_task = work.task + 1,
                                 .slots = std::move(work.followers),
                                 .started = work.followers_ended,
                                 .estimate = brief,
                                 .alone = false});
}

// No more than a fair share, since they may turn out to be long, unless the lane has long been brief.
void Scheduler::take_followers(Work& work, const Lane& lane, Batch& batch) {
  const std::size_t left = batch.slots.size() - batch.started;
  const bool are_brief =
      lane.quick_calls >= calls_to_trust && lane.estimate * static_cast<Duration::rep>(left) < brief;
  const std::size_t share = std::min(most_followers, are_brief ? left : left / threads_.size());
  while (work.followers.size() < share && batch.slots[batch.started] && batch.slots[batch.started]->ready) {
    work.followers.push_back(std::move(batch.slots[batch.started++]));
    --queued_;
    expected_ -= batch.estimate;
  }
}

// Consecutive shards, whose results the app folds as it makes them. A thread's share ends where a node does.
void Scheduler::take_block(Work& work, Batch& batch) {
  const std::uint32_t first = work.slot->shard.index;
  const Span block = batch.request->fold->block_of(first);
  const std::size_t share = threads_.size() == 1
                                ? most_followers + 1
                                : std::bit_floor(std::clamp<std::size_t>(batch.slots.size() / threads_.size(),
                                                                         1, most_followers + 1));
  const std::uint64_t end = std::min<std::uint64_t>(block.end(), (first / share + 1) * share);
  for (std::uint64_t index = first + 1; index < end && batch.started < batch.slots.size(); ++index) {
    ShardRef& next = batch.slots[batch.started];
    if (!next || !next->ready || next->shard.index != index) break;
    work.followers.push_back(std::move(next));
    ++batch.started;
    --queued_;
    expected_ -= batch.estimate;
  }
}

bool Scheduler::is_deferred(const Batch& batch) const {
  const std::uint64_t task = batch.first_task + batch.started;
  const auto range = deferred_.upper_bound(task);
  return range != deferred_.end() && range->second <= task;
}

void Scheduler::count_as_queued(const Batch& batch, int sign) {
  const auto left = sign * static_cast<Duration::rep>(batch.slots.size() - batch.started);
  queued_ += left;
  expected_ += batch.estimate * left;
}

// A batch is looked at when its turn comes.
void Scheduler::set_aside_deferred() {
  if (deferred_.empty()) return;
  for (Lane* const lane : waiting_) {
    while (lane->has_work() && is_deferred(lane->first_queue().front())) {
      count_as_queued(lane->deferred.emplace_back(std::move(lane->first_queue().front())), -1);
      lane->first_queue().pop_front();
    }
  }
  std::erase_if(waiting_, [](const Lane* lane) { return !lane->has_work(); });
}

void Scheduler::restore_deferred(Lane& lane) {
  if (lane.deferred.empty()) return;
  if (!lane.has_work()) {
    lane.used = std::max(lane.used, floor_);
    waiting_.push_back(&lane);
  }
  for (; !lane.deferred.empty(); lane.deferred.pop_back())
    count_as_queued(lane.ordinary.emplace_front(std::move(lane.deferred.back())), 1);
}

void Scheduler::defer(const wire::Defer& range) {
  const std::lock_guard lock(mutex_);
  deferred_.erase(range.end_task);
  if (range.first_task < range.end_task) deferred_[range.end_task] = range.first_task;
  for (auto& [number, lane] : lanes_) restore_deferred(lane);
}

void Scheduler::assign(ThreadState& own) {
  set_aside_deferred();
  if (!leaving_.empty()) {
    own.work = {Work::Kind::release, std::move(leaving_.back())};
    leaving_.pop_back();
  } else if (!waiting_.empty()) {
    Lane& lane = most_deserving_lane();
    if (running_ == 0 || !lane.first_queue().front().alone) assign_task(own, lane);
  } else {
    while (!unprepared_.empty() && own.work.kind == Work::Kind::none) {
      if (ShardRef slot = unprepared_.front().lock()) own.work = {Work::Kind::prepare, std::move(slot)};
      unprepared_.pop_front();
    }
  }
}

// A task is charged when it ends, so threads are compared first: otherwise a lane of long tasks could
// take every thread before it had been charged for one.
Scheduler::Lane& Scheduler::most_deserving_lane() {
  Lane* best = waiting_.front();
  Duration least = best->used;
  for (Lane* const lane : waiting_) {
    if (std::pair(lane->running, lane->used) < std::pair(best->running, best->used)) best = lane;
    least = std::min(least, lane->used);
  }
  floor_ = std::max(floor_, least);
  return *best;
}

void Scheduler::assign_task(ThreadState& own, Lane& lane) {
  auto& queue = lane.first_queue();
  Batch& batch = queue.front();
  own.work = {.kind = Work::Kind::task,
              .slot = std::move(batch.slots[batch.started]),
              .request = batch.request,
              .task = batch.first_task + batch.started,
              .alone = batch.alone};
  own.cancelled.store(false, std::memory_order_relaxed);
  own.lane_ = &lane;
  own.operation_ = batch.request->operation;
  exclusive_ = batch.alone;
  ++lane.running;
  --queued_;
  expected_ -= batch.estimate;
  ++batch.started;
  own.followers_cancelled.store(false, std::memory_order_relaxed);
  if (!batch.alone && own.operation_ != nullptr && own.operation_->batch != nullptr) {
    if (batch.request->fold && own.work.slot)
      take_block(own.work, batch);
    else if (lane.quick_calls > 0)
      take_followers(own.work, lane, batch);
  }
  if (batch.started == batch.slots.size()) queue.pop_front();
  if (!lane.has_work()) std::erase(waiting_, &lane);
}

std::vector<std::uint64_t> Scheduler::cancel(const wire::Cancel& range) {
  std::vector<std::uint64_t> ended;
  const std::lock_guard lock(mutex_);
  for (ThreadState& own : threads_) {
    if (own.work.kind != Work::Kind::task || !covers(range, own.work.task)) continue;
    own.followers_cancelled = covers(range, own.work.task + own.work.followers.size());
    own.cancelled = true;
  }
  if (!deferred_.empty()) {
    for (auto& [number, lane] : lanes_) restore_deferred(lane);
  }
  for (Lane* const lane : waiting_) {
    cancel_queued(lane->urgent, range, ended);
    cancel_queued(lane->ordinary, range, ended);
  }
  std::erase_if(waiting_, [](const Lane* lane) { return !lane->has_work(); });
  return ended;
}

// The tasks after the range become a batch of their own.
void Scheduler::cancel_queued(std::deque<Batch>& queue, const wire::Cancel& range,
                              std::vector<std::uint64_t>& ended) {
  for (auto batch = queue.begin(); batch != queue.end();) {
    auto& slots = batch->slots;
    const std::size_t from =
        std::max(range.first_task, batch->first_task + batch->started) - batch->first_task;
    std::size_t to = from;
    for (; to < slots.size() && covers(range, batch->first_task + to); ++to) {
      ended.push_back(batch->first_task + to);
      let_go_locked(std::move(slots[to]));
      --queued_;
      expected_ -= batch->estimate;
    }
    if (to == from) {
      ++batch;
    } else if (from == batch->started) {
      batch->started = to;
      batch = to == slots.size() ? queue.erase(batch) : std::next(batch);
    } else {
      Batch rest{.request = batch->request,
                 .first_task = batch->first_task + to,
                 .slots = {std::move_iterator(slots.begin() + to), std::move_iterator(slots.end())},
                 .estimate = batch->estimate,
                 .alone = batch->alone};
      slots.resize(from);
      ++batch;
      if (!rest.slots.empty()) batch = queue.insert(batch, std::move(rest));
    }
  }
}

void Scheduler::detach(ShardRef slot) {
  const std::lock_guard lock(mutex_);
  slot->detached = true;
  let_go_locked(std::move(slot));
}

void Scheduler::prepare_when_idle(const ShardRef& slot) {
  std::unique_lock lock(mutex_);
  unprepared_.push_back(slot);
  wake(lock, startable());
}

void Scheduler::let_go(ShardRef slot) {
  std::unique_lock lock(mutex_);
  let_go_locked(std::move(slot));
  if (!leaving_.empty()) wake(lock, startable());
}

// Until a slot is detached the session holds it too, so this reference is not the last.
void Scheduler::let_go_locked(ShardRef slot) {
  if (slot && slot->detached) leaving_.push_back(std::move(slot));
}

std::size_t Scheduler::startable() const {
  return exclusive_ ? 0 : queued_ + leaving_.size() + unprepared_.size();
}

void Scheduler::wake_enough() {
  std::unique_lock lock(mutex_);
  wake(lock, expected_ < brief ? std::min<std::size_t>(startable(), 1) : startable());
}

void Scheduler::wake_for_everything() {
  std::unique_lock lock(mutex_);
  wake(lock, startable());
}

// Posts after unlocking, or each thread would wake only to wait for the lock.
void Scheduler::wake(std::unique_lock<std::mutex>& lock, std::size_t wanted) {
  std::array<ThreadState*, wire::max_threads> chosen;
  std::size_t count = 0;
  for (; waking_ < wanted && !asleep_.empty(); ++waking_) {
    asleep_.back()->woken_ = true;
    chosen[count++] = asleep_.back();
    asleep_.pop_back();
  }
  lock.unlock();
  for (std::size_t i = 0; i < count; ++i) sem_post(&chosen[i]->wake_);
}

void Scheduler::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  for (ThreadState& own : threads_) own.cancelled = true;
  wake(lock, threads_.size());
}

}  // namespace warmgrid::worker
