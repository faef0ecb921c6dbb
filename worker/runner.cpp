#include "worker/runner.hpp"

#include <algorithm>
#include <exception>
#include <limits>

namespace warmgrid::worker {
namespace {

using Clock = std::chrono::steady_clock;
using wire::Status;

constexpr std::size_t max_quoted_name_bytes = 128;

// Shows on the board what the thread is doing, for as long as the app's code runs.
class Showing {
 public:
  Showing(std::atomic<std::uint64_t>& line, std::uint64_t what) : line_(line) { line_ = what; }
  Showing(const Showing&) = delete;
  Showing& operator=(const Showing&) = delete;
  ~Showing() { line_ = 0; }

 private:
  std::atomic<std::uint64_t>& line_;
};

std::string no_such_operation(const warmgrid_worker& app, std::string_view name) {
  std::string known;
  for (const auto& operation : app.operations)
    known += (known.empty() ? "\"" : ", \"") + operation.first + '"';
  return "the app has no operation \"" + std::string(name.substr(0, max_quoted_name_bytes)) + "\"; it has " +
         (known.empty() ? "none" : known);
}

std::uint32_t saturated_micros(Duration time) {
  return std::min<std::int64_t>(time / std::chrono::microseconds{1},
                                std::numeric_limits<std::uint32_t>::max());
}

}  // namespace

void TaskThread::run() {
  Work& work = own_.work;
  Duration spent{};
  bool unsent = false;
  for (;;) {
    outbox_.wait_for_room();
    scheduler_.next(own_, spent);
    if (unsent) {
      // A write is cheap beside a long task. A task that runs alone may well crash, and should take no
      // other's result with it.
      const bool now = work.kind == Work::Kind::none || work.alone || spent >= Alarm::delay;
      now ? outbox_.flush() : alarm_.set();
    }
    spent = {};
    unsent = work.kind == Work::Kind::task || work.kind == Work::Kind::prepare;
    switch (work.kind) {
      case Work::Kind::none:
        own_.sleep();
        break;
      case Work::Kind::task:
        spent = run_task();
        break;
      case Work::Kind::prepare:
        prepare_in_background();
        break;
      case Work::Kind::release:
        work.slot.reset();
        break;
      case Work::Kind::stop:
        return;
    }
  }
}

Duration TaskThread::run_task() {
  Work& work = own_.work;
  if (work.request->fold && output_.capacity() < Outbox::batch_bytes)
    output_ = work.request->fold->take_buffer();
  const auto start = Clock::now();
  Status status = call_operation();
  Duration spent = Clock::now() - start;
  const std::uint32_t folds = batch_.empty() ? 1 : batch_.front().folds;
  if (own_.cancelled && folds == 1) {
    status = Status::cancelled;
    output_.clear();
  }
  const Duration each = spent / std::max<Duration::rep>(std::ssize(batch_), 1);
  report(0, folds, status, each, output_);
  for (std::size_t i = folds; i < batch_.size(); i += batch_[i].folds)
    report(i, batch_[i].folds, batch_[i].failed ? Status::error : Status::ok, each, batch_[i].output);
  if (work.request->fold) spent = Clock::now() - start;
  work.followers_ended = std::max<std::size_t>(batch_.size(), 1) - 1;
  batch_.clear();
  while (own_.followers_cancelled && work.followers_ended < work.followers.size())
    outbox_.add(wire::Result{work.task + ++work.followers_ended, Status::cancelled, 0});
  // Large parameters are slow to free, so not under the scheduler's lock.
  if (work.followers_ended == work.followers.size()) work.request.reset();
  return spent;
}

// `position` is 0 for the work's own task, and counts on through its followers.
void TaskThread::report(std::size_t position, std::uint32_t tasks, Status status, Duration each,
                        std::string& output) {
  const Work& work = own_.work;
  const std::uint64_t number = work.task + position;
  if (status != Status::ok || !work.request->fold)
    return outbox_.add_result(wire::Result{number, status, saturated_micros(each)}, output);
  const AttachedShard& slot = position == 0 ? *work.slot : *work.followers[position - 1];
  std::string joined;
  const Showing showing(doing_, number);
  work.request->fold->add(
      {{slot.shard.index, tasks}, number, saturated_micros(each * tasks), std::exchange(output, {})},
      task_on(slot, number, joined));
}

warmgrid_task TaskThread::task_on(const AttachedShard& slot, std::uint64_t number, std::string& output) {
  return {.shard = slot.shard,
          .layout = *slot.layout,
          .bytes = slot.mapping->bytes(),
          .cancelled = own_.cancelled,
          .output = output,
          .prepared = slot.prepared,
          .parameters = own_.work.request->inputs.parameters.bytes,
          .code = own_.work.request->code,
          .number = number,
          .threads = scheduler_.threads(),
          .outbox = &outbox_,
          .inputs = &own_.work.request->inputs,
          .shards_to_fold = own_.work.request->fold ? own_.work.request->fold->shards() : 0};
}

Status TaskThread::call_batch(warmgrid_task first) {
  const Work& work = own_.work;
  follower_outputs_.resize(work.followers.size());
  batch_.push_back(first);
  for (std::size_t i = 0; i < work.followers.size(); ++i)
    batch_.push_back(task_on(*work.followers[i], work.task + 1 + i, follower_outputs_[i]));
  const std::size_t ran = work.request->operation->batch(batch_, work.request->operation->context);
  while (batch_.size() > ran) batch_.pop_back();
  return batch_.front().failed ? Status::error : Status::ok;
}

Status TaskThread::call_operation() {
  const Work& work = own_.work;
  const Request& request = *work.request;
  if (request.operation == nullptr && !request.join &&
      (!request.step || request.step->kind <= wire::Step::Kind::update)) {
    output_ = no_such_operation(app_, request.name);
    return Status::error;
  }
  if (!work.slot) {
    output_ = "the shard is not attached to this worker";
    return Status::unavailable;
  }
  AttachedShard& slot = *work.slot;
  if (!slot.ready) {
    const std::lock_guard lock(slot.prepare_mutex);
    if (own_.cancelled && slot.announced) return Status::cancelled;
    if (const Status status = prepare(slot, work.task); status != Status::ok) return status;
  }
  if (own_.cancelled) return Status::cancelled;

  warmgrid_task task = task_on(slot, work.task, output_);
  const Showing showing(doing_, work.task);
  if (request.step) return take_step(slot, request, task);
  if (request.join) {
    std::string left(request.operands[0].body);
    if (!request.join(task, left, request.operands[1].body)) return Status::error;
    output_ = std::move(left);
    return Status::ok;
  }
  if (!work.followers.empty()) return call_batch(task);
  request.operation->function(&task, request.operation->context);
  return task.failed ? Status::error : Status::ok;
}

Status TaskThread::take_step(AttachedShard& slot, const Request& request, warmgrid_task& task) {
  using Kind = wire::Step::Kind;
  const wire::Step& step = *request.step;
  const auto& [hooks, context] = app_.state;
  if (hooks.make == nullptr) {
    output_ = "the app keeps no state; see Worker::state";
    return Status::error;
  }
  const std::lock_guard lock(slot.states_mutex);
  if (step.kind >= Kind::make) slot.states.erase(step.state);
  if (step.kind == Kind::make || step.kind == Kind::load) {
    void* const value = (step.kind == Kind::make ? hooks.make : hooks.load)(&task, context);
    const auto destroy = [&app = app_](void* made) {
      if (made != nullptr) app.state.functions.destroy(made, app.state.context);
    };
    slot.states[step.state] = {{value, destroy}, step.to};
  } else if (step.kind != Kind::drop) {
    const auto state = slot.states.find(step.state);
    if (state == slot.states.end() || state->second.mark != step.from) return Status::stale;
    task.state = state->second.value.get();
    task.is_update = step.kind == Kind::update;
    state->second.mark = step.to;
    step.kind == Kind::save ? hooks.save(&task, context)
                            : request.operation->function(&task, request.operation->context);
  }
  if (task.is_stale) {
    slot.states.erase(step.state);
    return Status::stale;
  }
  // It may be half made.
  if ((task.failed || task.cancelled) && step.kind != Kind::read && step.kind != Kind::save)
    slot.states.erase(step.state);
  return task.failed ? Status::error : Status::ok;
}

// A task that holds the lock announces the slot itself.
void TaskThread::prepare_in_background() {
  AttachedShard& slot = *own_.work.slot;
  const std::unique_lock lock(slot.prepare_mutex, std::try_to_lock);
  if (!lock || slot.announced || slot.detached) return;
  prepare(slot, wire::Board::preparing | slot.shard.slot);
  output_.clear();
}

// The caller holds the slot's prepare_mutex.
Status TaskThread::prepare(AttachedShard& slot, std::uint64_t shown_as) {
  if (slot.ready) return Status::ok;
  const Status status = call_hook(slot, shown_as);
  slot.ready = status == Status::ok;
  if (slot.hook.function != nullptr) {
    slot.announce(outbox_);
    alarm_.set();
  }
  return status;
}

Status TaskThread::call_hook(AttachedShard& slot, std::uint64_t shown_as) {
  std::string_view bytes;
  try {
    bytes = slot.map().bytes();
  } catch (const std::exception& error) {
    output_ = error.what();
    return Status::unavailable;
  }
  if (slot.hook.function == nullptr) return Status::ok;

  // Later tasks use the value, so cancelling this one must not cut the hook short.
  warmgrid_task task{.shard = slot.shard,
                     .layout = *slot.layout,
                     .bytes = bytes,
                     .cancelled = scheduler_.stopping(),
                     .output = output_,
                     .path = slot.path};
  const Showing showing(doing_, shown_as);
  void* const value = slot.hook.function(&task, slot.hook.context);
  if (task.failed) {
    slot.destroy(value);
    output_.insert(0, "preparing the shard failed: ");
    return Status::error;
  }
  slot.prepared = value;
  output_.clear();
  return Status::ok;
}

}  // namespace warmgrid::worker
