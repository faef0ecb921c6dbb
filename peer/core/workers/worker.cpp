#include "peer/core/workers/worker.hpp"

#include <span>

#include "base/change.hpp"

namespace warmgrid::peer {
namespace {

constexpr Duration fetch_patience = 2s;  // for the app, after which peers that have it are asked
constexpr Duration startup_patience = 60s;
constexpr Duration frozen_patience = 60s;
// Killing a worker loses what it has prepared, so a task that merely lost a race is given longer.
constexpr Duration abandoned_patience = 2s;
constexpr Duration superseded_patience = 60s;

using State = TaskBatch::State;

}  // namespace

void Worker::start(WorkerId id, bool is_founders, Time now) {
  started_by_ = now + fetch_patience;
  process_.emplace(id, the_.slice, the_.cache, the_.out);
  the_.out.add(action::StartWorker{id, app_, is_founders});
}

void Worker::stop() {
  if (process_ && !std::exchange(stopping_, true)) the_.out.add(action::KillWorker{process_->id()});
}

void Worker::on_started(Time now) {
  process_->write(wire::Hello{wire::version, the_.facts.cpus()}, shard_folder);
  started_by_ = never;
  ready_by_ = now + startup_patience;
}

void Worker::offer(ShardKey key) {
  if (process_ && may_see(key)) process_->offer(key, risky_.contains(key));
  may_send_ = true;
}

void Worker::retract(ShardKey key) {
  if (process_) process_->retract(key);
  risky_.erase(key);
  may_send_ = true;
}

void Worker::on_shown(const std::vector<Hash>& blobs) {
  for (const Hash& blob : blobs) process_->on_shown(blob);
  may_send_ = true;
}

std::vector<Hash> Worker::on_output(const event::WorkerOutput& output, Time now) {
  std::vector<Hash> prepared;
  if (stopping_) return prepared;
  if (pid_ == 0) pid_ = output.pid;
  const auto on_ready = [&] {
    ready_by_ = never;
    for (const auto& [id, version] : the_.slice.versions()) {
      if (version.dataset != dataset_) continue;
      for (const auto& [index, shard] : version.shards) offer({id, index});
    }
  };
  offence_ = process_->read(
      output.bytes,
      {.on_ready = on_ready,
       .on_prepared = [&](const Hash& blob) { prepared.push_back(blob); },
       .on_result = [&](const wire::Result& result, ResultBytes bytes) { on_result(result, bytes, now); },
       .on_folded = [&](const wire::Folded& folded, ResultBytes bytes) { on_folded(folded, bytes, now); },
       .on_printed = std::bind_front(&Worker::on_printed, this),
       .on_pong = [&](std::uint64_t) { answer_probes(); }});
  if (!offence_.empty()) stop();
  return prepared;
}

void Worker::accept(TaskBatch batch) {
  const std::uint64_t first = last_task_ + 1;
  batch.open = batch.tasks.size();
  last_task_ += batch.open;
  open_tasks_ += batch.open;
  jobs_by_round_.emplace(batch.round.id, first);
  TaskBatch& kept = batches_.emplace_hint(batches_.end(), first, std::move(batch))->second;
  if (broadcasts_.lacks_any(kept.broadcasts)) trim_broadcasts();
  if (send(first, kept))
    erase_if_over(std::prev(batches_.end()));
  else
    unsent_.insert(first);
}

void Worker::on_parameters(const event::ParametersLoaded& loaded) {
  broadcasts_.on_loaded(loaded);
  for (const std::uint64_t first : unsent_) {
    TaskBatch& batch = batches_.at(first);
    const bool is_parameters = batch.parameter_hash == loaded.blob && !batch.parameter_blob;
    if (is_parameters) batch.parameter_blob = loaded.content;
    if (loaded.content ||
        !(is_parameters || std::ranges::count(batch.broadcasts, loaded.blob, &BlobRef::hash) > 0))
      continue;
    batch.broadcasts.clear();
    for (TaskBatch::Task& task : batch.tasks) {
      if (task.state == State::waiting)
        fail(batch, task, pb::TaskFailure::ERROR, "cannot fetch the parameters: " + loaded.cause);
    }
  }
  may_send_ = true;
}

void Worker::trim_broadcasts() {
  std::set<Hash> wanted;
  for (const auto& [first, batch] : batches_) {
    for (const BlobRef& blob : batch.broadcasts) wanted.insert(blob.hash);
  }
  broadcasts_.trim(wanted, process());
}

// A batch goes when all of it can, so that its parameters are written once. Returns whether it has gone.
bool Worker::send(std::uint64_t first, TaskBatch& batch) {
  std::vector<std::uint32_t> slots(batch.tasks.size());
  bool complete = !stopping_ && !draining_ && (!batch.parameter_hash || batch.parameter_blob);
  complete &= broadcasts_.provide(batch.broadcasts, batch.round, stopping_ ? nullptr : process());
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (batch.tasks[i].state != State::waiting) continue;
    const ShardKey key{batch.version, batch.tasks[i].shard};
    slots[i] = process_ ? process_->slot_of(key).value_or(0) : 0;
    if (slots[i] != 0) continue;
    const Slice::Shard* shard = the_.slice.shard(key);
    if (shard != nullptr && the_.cache.has(shard->blob.hash) && may_see(key))
      complete = false;
    else
      fail(batch, batch.tasks[i], pb::TaskFailure::REFUSED, "it does not hold the shard");
  }
  if (!complete) return batch.open == 0;

  const std::string& parameters = batch.parameter_blob ? batch.parameter_blob->bytes : batch.parameters;
  for (std::size_t begin = 0, end = 0; begin < slots.size(); begin = std::max(end, begin + 1)) {
    const bool alone = batch.tasks[begin].alone;
    for (end = begin; end < slots.size() && slots[end] != 0 && batch.tasks[end].alone == alone; ++end) {
      batch.tasks[end].state = State::sent;
    }
    if (end == begin) continue;
    if (batch.step) process_->write(*batch.step);
    broadcasts_.write_uses(batch.broadcasts, *process_);
    for (const SharedBlob& operand : batch.operands) process_->write_with(operand, wire::Operand{});
    if (const auto& fold = batch.fold; fold && (!alone || !batch.operands.empty()))
      process_->write(fold->terms,
                      std::string_view(reinterpret_cast<const char*>(fold->blocks.data()),
                                       fold->blocks.size() * sizeof(Span)),
                      fold->name);
    const auto size_of = [](const std::string& text) { return static_cast<std::uint32_t>(text.size()); };
    process_->write_with(
        batch.parameter_blob,
        wire::Run{.first_task = first + begin,
                  .tasks = static_cast<std::uint32_t>(end - begin),
                  .lane = static_cast<std::uint32_t>(batch.grant_id),
                  .flags = (batch.urgent ? wire::Run::urgent : 0) | (alone ? wire::Run::alone : 0),
                  .operation_size = size_of(batch.operation),
                  .code_size = size_of(batch.grant->code),
                  .parameters_size = size_of(parameters)},
        std::string_view(reinterpret_cast<const char*>(&slots[begin]), (end - begin) * sizeof slots[0]),
        batch.operation, batch.grant->code, batch.parameter_blob ? std::string_view() : parameters);
  }
  return true;
}

std::pair<Worker::Jobs::iterator, TaskBatch::Task*> Worker::find_task(std::uint64_t number) {
  auto batch = batches_.upper_bound(number);
  if (batch == batches_.begin()) return {batches_.end(), nullptr};
  --batch;
  auto& tasks = batch->second.tasks;
  TaskBatch::Task* task = number - batch->first < tasks.size() ? &tasks[number - batch->first] : nullptr;
  const bool with_process =
      task != nullptr && (task->state == State::sent || task->state == State::cancelled);
  return {batch, with_process ? task : nullptr};
}

void Worker::end(TaskBatch& batch, TaskBatch::Task& task, TaskBatch::Outcome outcome) {
  if (batch.then) {
    if (task.state == State::cancelled) outcome = {.cancelled = true};
    outcome.alone = task.alone;
    batch.then(outcome);
  }
  task.state = State::over;
  --batch.open;
  --open_tasks_;
}

void Worker::fail(TaskBatch& batch, TaskBatch::Task& task, pb::TaskFailure::Kind kind,
                  std::string_view message, std::string_view tail, bool ran) {
  pb::TaskFailure failure = failure_of(task.shard, kind, message, tail);
  if (task.state != State::cancelled && !batch.then) the_.reports.failure(batch.round.id, failure);
  end(batch, task, {.failure = std::move(failure), .ran = ran});
}

void Worker::erase_if_over(Jobs::iterator batch) {
  if (batch->second.open > 0) return;
  auto entry = jobs_by_round_.lower_bound(batch->second.round.id);
  while (entry->second != batch->first) ++entry;
  jobs_by_round_.erase(entry);
  unsent_.erase(batch->first);
  batches_.erase(batch);
  the_.reports.hurry();
}

void Worker::on_result(const wire::Result& result, ResultBytes bytes, Time now) {
  const auto [entry, task] = find_task(result.task);
  if (task == nullptr) return;
  TaskBatch& batch = entry->second;
  fruitless_exits_ = 0;
  if (result.status == wire::Status::ok) {
    if (task->state == State::sent && !batch.then)
      the_.checks.result(batch.round, batch.version, {task->shard}, bytes, result.micros,
                         now - batch.arrived);
    end(batch, *task, {.result = bytes.view, .micros = result.micros, .now = now});
  } else if (result.status == wire::Status::stale && batch.then) {
    end(batch, *task);
  } else if (result.status == wire::Status::unavailable) {
    const ShardKey key{batch.version, task->shard};
    if (const Slice::Shard* shard = the_.slice.shard(key)) the_.cache.doubt(shard->blob.hash, now);
    retract(key);
    fail(batch, *task, pb::TaskFailure::REFUSED, bytes.view);
  } else {
    fail(batch, *task, pb::TaskFailure::ERROR, bytes.view, process_->stderr_tail(), true);
  }
  erase_if_over(entry);
}

// Some of the tasks may have been cancelled since they ran.
void Worker::on_folded(const wire::Folded& folded, ResultBytes bytes, Time now) {
  const auto [entry, first] = find_task(folded.first_task);
  if (first == nullptr || !entry->second.fold) return;
  TaskBatch& batch = entry->second;
  const auto rest = std::span(batch.tasks).subspan(folded.first_task - entry->first);
  if (folded.tasks == 0 || folded.tasks > rest.size()) return;
  const auto tasks = rest.first(folded.tasks);
  for (ShardIndex shard = first->shard; const TaskBatch::Task& task : tasks) {
    if (task.shard != shard++ || task.state == State::waiting || task.state == State::over) return;
  }
  fruitless_exits_ = 0;
  if (std::ranges::count(tasks, State::sent, &TaskBatch::Task::state) > 0)
    the_.checks.result(batch.round, batch.version, {first->shard, folded.tasks}, bytes, folded.micros,
                       now - batch.arrived);
  for (TaskBatch::Task& task : tasks) end(batch, task);
  erase_if_over(entry);
}

void Worker::on_printed(const wire::Printed& printed, std::string_view text) {
  const auto [entry, task] = find_task(printed.task);
  if (task == nullptr || task->state != State::sent) return;
  const TaskBatch& batch = entry->second;
  if (batch.on_printed)
    batch.on_printed(printed.is_error != 0, text);
  else if (!batch.then)
    the_.reports.output(batch.round.id, task->shard, printed.is_error != 0, text);
}

void Worker::cancel_tasks(Jobs::iterator entry, const std::set<ShardIndex>& shards, Time kill_at) {
  auto& [first, batch] = *entry;
  const auto is_named = [&](const TaskBatch::Task& task) {
    return shards.empty() || shards.contains(task.shard);
  };
  for (std::size_t i = 0; i < batch.tasks.size();) {
    const std::size_t begin = i;
    for (; i < batch.tasks.size() && is_named(batch.tasks[i]) && batch.tasks[i].state == State::sent; ++i) {
      batch.tasks[i].state = State::cancelled;
    }
    if (i > begin) {
      process_->write(wire::Cancel{first + begin, i - begin});
      kill_times_.emplace(kill_at, first);
      continue;
    }
    if (is_named(batch.tasks[i]) && batch.tasks[i].state == State::waiting) end(batch, batch.tasks[i]);
    ++i;
  }
  erase_if_over(entry);
}

void Worker::cancel(RoundId round, const std::set<ShardIndex>& shards, Time now) {
  const auto [begin, end] = jobs_by_round_.equal_range(round);
  for (const auto& [id, first] : std::vector(begin, end)) {
    cancel_tasks(batches_.find(first), shards,
                 now + (shards.empty() ? abandoned_patience : superseded_patience));
  }
}

void Worker::cancel_joins(RoundId round, Time now) {
  const auto [begin, end] = jobs_by_round_.equal_range(round);
  for (const auto& [id, first] : std::vector(begin, end)) {
    if (!batches_.at(first).operands.empty())
      cancel_tasks(batches_.find(first), {}, now + abandoned_patience);
  }
}

void Worker::cancel_all(Time now) {
  for (auto next = batches_.begin(); next != batches_.end();) {
    if (const auto batch = next++; batch->second.round.id != RoundId{})
      cancel_tasks(batch, {}, now + abandoned_patience);
  }
  probes_.clear();
}

void Worker::hand_back(std::string_view why) {
  refuse_all(why);
  stop();
}

void Worker::refuse_all(std::string_view why) {
  while (!batches_.empty()) {
    TaskBatch& batch = batches_.begin()->second;
    for (TaskBatch::Task& task : batch.tasks) {
      if (task.state != State::over) fail(batch, task, pb::TaskFailure::REFUSED, why);
    }
    erase_if_over(batches_.begin());
  }
}

void Worker::probe(GrantId grant, Time now) {
  probes_.insert(grant);
  if (!process_ || !process_->is_ready() || stopping_) return answer_probes();
  if (pong_by_ != never) return;
  process_->write(wire::Ping{});
  pong_by_ = now + frozen_patience;
}

void Worker::answer_probes() {
  for (const GrantId grant : std::exchange(probes_, {})) the_.reports.probe_answer(grant);
  pong_by_ = never;
}

// A crash is charged to a task only when nothing else was going on. Otherwise the suspects run alone next.
void Worker::blame_crash(const event::WorkerExited& exited, const std::string& message, Time now) {
  const auto doubt = [&](ShardKey key) {
    if (const Slice::Shard* shard = the_.slice.shard(key)) the_.cache.doubt(shard->blob.hash, now);
  };
  for (const std::uint64_t doing : exited.doing) {
    if ((doing & wire::Board::preparing) != 0) {
      const auto key = process_->key_of(static_cast<std::uint32_t>(doing));
      if (key && risky_.insert(*key).second) fruitless_exits_ = 0;
      if (key) doubt(*key);
    } else if (const auto [entry, task] = find_task(doing); task != nullptr) {
      doubt({entry->second.version, task->shard});
      if (exited.doing.size() == 1)
        fail(entry->second, *task, pb::TaskFailure::CRASH, message, process_->stderr_tail(), true);
      if (exited.doing.size() == 1 || !std::exchange(task->alone, true)) fruitless_exits_ = 0;
    }
  }
}

void Worker::on_exited(const event::WorkerExited& exited, Time now) {
  std::string message = "the app " + (offence_.empty() ? exited.how : offence_);
  if (!stopping_ || !offence_.empty()) {
    ++fruitless_exits_;
    if (process_->is_ready()) {
      blame_crash(exited, message, now);
    } else {
      fruitless_exits_ = most_fruitless_exits;
      message += ", before it began to serve";
    }
    the_.out.add(action::Log{"on \"" + dataset_ + "\", " + printable(message)});
  }
  const bool hopeless = !seems_sound() && (!stopping_ || !offence_.empty());
  for (auto entry = batches_.begin(); entry != batches_.end();) {
    TaskBatch& batch = entry->second;
    for (TaskBatch::Task& task : batch.tasks) {
      if (task.state == State::over) continue;
      if (task.state == State::cancelled || hopeless)
        fail(batch, task, pb::TaskFailure::ERROR, message, process_->stderr_tail());
      else
        task.state = State::waiting;
    }
    unsent_.insert(entry->first);
    erase_if_over(entry++);
  }
  answer_probes();
  process_.reset();
  broadcasts_.on_process_ended();
  pid_ = 0;
  stopping_ = draining_ = false;
  offence_.clear();
  ready_by_ = never;
  kill_times_.clear();
  deferred_.clear();
  held_ = false;
}

void Worker::defer_tasks() {
  std::map<std::uint64_t, std::uint64_t> wanted;
  for (const auto& [round, last] : the_.reports.last_tasks_to_run()) {
    for (auto [entry, end] = jobs_by_round_.equal_range(round); entry != end; ++entry) {
      const auto& tasks = batches_.at(entry->second).tasks;
      const auto later = std::ranges::upper_bound(tasks, last, {}, &TaskBatch::Task::shard);
      if (later != tasks.end())
        wanted[entry->second + tasks.size()] = entry->second + (later - tasks.begin());
    }
  }
  for (const auto& [end, first] : deferred_) {
    if (!wanted.contains(end)) process_->write(wire::Defer{end, end});
  }
  for (const auto& [end, first] : wanted) {
    if (deferred_[end] != first) process_->write(wire::Defer{first, end});
  }
  deferred_ = std::move(wanted);
}

bool Worker::must_be_held() const {
  const ReportQueue& reports = the_.reports;
  return reports.is_congested() && std::ranges::any_of(batches_, [&](const auto& batch) {
           return reports.is_congested_for(batch.second.round.driver);
         });
}

void Worker::flush(Time now) {
  if (std::exchange(may_send_, false)) {
    for (const std::uint64_t first : std::set(unsent_)) {
      if (!send(first, batches_.at(first))) continue;
      unsent_.erase(first);
      erase_if_over(batches_.find(first));
    }
  }
  if (!process_) return;
  if (process_->is_ready()) {
    defer_tasks();
    if (update(held_, must_be_held())) the_.out.add(action::HoldWorker{process_->id(), held_});
  }
  process_->flush();
  if (open_tasks_ > 0 && the_.out.is_due(started_by_, now))
    refuse_all("it is still fetching the app or its environment");
  if (held_) return answer_probes();
  if (stopping_) return;
  const auto is_with_process = [](const auto& batch) {
    return std::ranges::any_of(batch.second.tasks,
                               [](const TaskBatch::Task& task) { return task.state == State::sent; });
  };
  if (draining_ && std::ranges::none_of(batches_, is_with_process)) return stop();
  const auto still_runs = [&](std::uint64_t first) {
    const auto batch = batches_.find(first);
    return batch != batches_.end() &&
           std::ranges::count(batch->second.tasks, State::cancelled, &TaskBatch::Task::state) > 0;
  };
  while (!kill_times_.empty() && !still_runs(kill_times_.begin()->second))
    kill_times_.erase(kill_times_.begin());
  if (the_.out.is_due(ready_by_, now)) {
    offence_ = "did not call serve() within a minute";
    stop();
  } else if (the_.out.is_due(std::min(pong_by_, kill_times_.empty() ? never : kill_times_.begin()->first),
                             now)) {
    the_.out.add(
        action::Log{"on \"" + dataset_ + "\", restarting a worker that is frozen or ignores a cancellation"});
    stop();
  }
}

}  // namespace warmgrid::peer
