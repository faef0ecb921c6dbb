#include "sim/world/worker_model.hpp"

namespace warmgrid::sim {
namespace {

constexpr Duration channel_delay = 20us;

template <class Message>
Message take_front(std::string_view& bytes) {
  Message message{};
  bytes.copy(reinterpret_cast<char*>(&message), sizeof message);
  bytes.remove_prefix(sizeof message);
  return message;
}

}  // namespace

void WorkerModel::later(Duration delay, std::function<void()> work) {
  the_.host.after(delay, [self = shared_from_this(), work = std::move(work)] {
    if (self->ended_) return;
    if (self->frozen_) return self->deferred_.push_back(work);
    work();
    self->write_out();
  });
}

void WorkerModel::write_out() {
  if (!ended_ && !held_ && !output_.empty()) the_.on_output(std::exchange(output_, {}));
}

void WorkerModel::set_frozen(bool frozen) {
  if (frozen) {
    frozen_ = true;
    return;
  }
  the_.host.after({}, [self = shared_from_this()] {
    self->frozen_ = false;
    for (const auto& work : std::exchange(self->deferred_, {})) {
      if (!self->ended_) work();
    }
    self->write_out();
  });
}

void WorkerModel::set_held(bool held) {
  held_ = held;
  if (!held) later({}, [] {});
}

void WorkerModel::end(const std::string& how) {
  if (std::exchange(ended_, true)) return;
  std::vector<std::uint64_t> doing;
  doing.reserve(running_.size());
  for (const auto& [number, task] : running_) doing.push_back(number);
  the_.host.after(1ms, [self = shared_from_this(), how, doing] { self->the_.on_exit(how, doing); });
}

void WorkerModel::write(std::string bytes) {
  later(channel_delay, [this, bytes = std::move(bytes)] {
    for (std::string_view rest = bytes; !rest.empty();) {
      const auto header = take_front<wire::Header>(rest);
      take(header.type, rest.substr(0, header.size));
      rest.remove_prefix(header.size);
    }
    start_tasks();
  });
}

void WorkerModel::take(wire::Type type, std::string_view body) {
  if (type == wire::Type::hello) {
    threads_ = take_front<wire::Hello>(body).threads;
    wire::append(output_, wire::Ready{wire::version});
  } else if (type == wire::Type::attach) {
    const auto attach = take_front<wire::Attach>(body);
    const Hash blob = Hash::from(from_hex(body).value()).value();
    shards_[attach.slot] = {blob, attach, folder.contains(blob)};
    wire::append(output_, wire::Attached{attach.slot});
  } else if (type == wire::Type::detach) {
    shards_.erase(take_front<wire::Detach>(body).slot);
  } else if (type == wire::Type::run) {
    const auto run = take_front<wire::Run>(body);
    enqueue(run, body);
  } else if (type == wire::Type::step) {
    step_ = take_front<wire::Step>(body);
  } else if (type == wire::Type::fold) {
    fold_ = std::make_shared<Fold>(Fold{take_front<wire::Fold>(body)});
    while (fold_->blocks.size() < fold_->terms.blocks) fold_->blocks.push_back(take_front<Span>(body));
  } else if (type == wire::Type::broadcast) {
    const std::uint64_t number = take_front<wire::Broadcast>(body).number;
    broadcasts_[number] = Order::from(body);
  } else if (type == wire::Type::operand) {
    operands_.emplace_back(body.substr(sizeof(wire::Operand)));
  } else if (type == wire::Type::use) {
    used_ = broadcasts_.at(take_front<wire::Use>(body).number);
  } else if (type == wire::Type::forget) {
    broadcasts_.erase(take_front<wire::Forget>(body).number);
  } else if (type == wire::Type::cancel) {
    cancel(take_front<wire::Cancel>(body));
  } else if (type == wire::Type::defer) {
    const auto range = take_front<wire::Defer>(body);
    deferred_tasks_[range.end_task] = range.first_task;
  } else if (type == wire::Type::ping) {
    wire::append(output_, wire::Pong{take_front<wire::Ping>(body).token});
  }
}

void WorkerModel::enqueue(const wire::Run& run, std::string_view rest) {
  const Order order =
      std::exchange(used_, {}).value_or(Order::from(rest.substr(rest.size() - run.parameters_size)));
  const std::shared_ptr<Fold> fold = std::move(fold_);
  if (fold) fold->open_tasks = run.tasks;
  for (std::uint32_t i = 0; i < run.tasks; ++i) {
    const auto shard = shards_.find(take_front<std::uint32_t>(rest));
    const Task task{run.first_task + i,
                    shard != shards_.end() ? std::optional(shard->second) : std::nullopt,
                    order,
                    (run.flags & wire::Run::alone) != 0,
                    std::exchange(step_, std::nullopt),
                    fold,
                    std::exchange(operands_, {})};
    queue_.insert((run.flags & wire::Run::urgent) != 0 ? queue_.begin() : queue_.end(), task);
  }
}

void WorkerModel::cancel(const wire::Cancel& cancel) {
  const auto ends = [&](const Task& task) {
    if (task.number - cancel.first_task >= cancel.tasks) return false;
    wire::append(output_, wire::Result{task.number, wire::Status::cancelled, 0});
    end_task(task);
    return true;
  };
  std::erase_if(queue_, ends);
  std::erase_if(running_, [&](const auto& entry) { return ends(entry.second); });
}

void WorkerModel::start_tasks() {
  const auto may_start = [&](const Task& task) {
    const auto range = deferred_tasks_.upper_bound(task.number);
    return range == deferred_tasks_.end() || task.number < range->second;
  };
  while (running_.size() < threads_) {
    const auto next = std::ranges::find_if(queue_, may_start);
    if (next == queue_.end() || (!running_.empty() && (next->alone || running_.begin()->second.alone)))
      return;
    const Task& task = running_.emplace(next->number, *next).first->second;
    queue_.erase(next);
    const Duration time =
        !task.operands.empty()
            ? 100us
            : seconds(static_cast<double>(task.order.task_micros) / 1e6 / the_.speed * the_.crowding());
    later(time, [this, number = task.number, time] {
      finish(number, static_cast<std::uint32_t>(std::min<Duration>(time, 1h) / 1us));
    });
  }
}

// A snapshot has the shape of an Order, whose salt is the value.
void WorkerModel::take_step(const Task& task) {
  using Kind = wire::Step::Kind;
  const wire::Step& step = *task.step;
  const auto answer = [&](wire::Status status, std::string_view bytes = {}) {
    wire::append(output_, wire::Result{task.number, status, 1}, bytes);
  };
  const auto shard = shards_.find(task.shard->attach.slot);
  if (shard == shards_.end()) return answer(wire::Status::stale);
  auto& states = shard->second.states;
  if (step.kind >= Kind::make || the_.fails_everything) states.erase(step.state);
  if (step.kind >= Kind::make && the_.fails_everything)
    return answer(wire::Status::error, "this PC is broken");
  if (step.kind == Kind::make || step.kind == Kind::load)
    states[step.state] = {step.to, step.kind == Kind::make ? task.shard->attach.index : task.order.salt};
  if (step.kind >= Kind::make) return answer(wire::Status::ok);
  if (!states.contains(step.state) || states.at(step.state).first != step.from)
    return answer(wire::Status::stale);
  auto& [mark, value] = states.at(step.state);
  mark = step.to;
  if (step.kind == Kind::update) value = updated(value, task.order.salt);
  answer(wire::Status::ok, state_bytes(value + (the_.goes_wrong(task.shard->blob) ? 1 : 0)));
}

void WorkerModel::fold(Fold& fold, Fold::Node node) {
  const std::uint32_t micros = node.micros;
  fold.nodes.emplace(node.span.first, std::move(node));
  for (auto right = std::next(fold.nodes.begin()); right != fold.nodes.end();) {
    Fold::Node& left = std::prev(right)->second;
    const Span both{left.span.first, left.span.count + right->second.span.count};
    if (!are_siblings(left.span, right->second.span, fold.terms.shards) ||
        std::ranges::none_of(fold.blocks, [&](Span block) { return block.holds(both); })) {
      ++right;
      continue;
    }
    left = {both, left.task, left.micros + right->second.micros, joined(left.value, right->second.value)};
    fold.nodes.erase(right);
    right = std::next(fold.nodes.begin());
  }
  if (fold.terms.is_patient == 0 && micros * 1us > 500ms) send_nodes(fold);
}

void WorkerModel::send_nodes(Fold& fold) {
  for (const auto& [first, node] : std::exchange(fold.nodes, {}))
    wire::append(output_, wire::Folded{node.task, node.span.count, node.micros}, node.value);
}

void WorkerModel::end_task(const Task& task) {
  if (task.fold && --task.fold->open_tasks == 0) send_nodes(*task.fold);
}

void WorkerModel::finish(std::uint64_t number, std::uint32_t micros) {
  if (!running_.contains(number)) return;
  const Task task = running_.at(number);
  ++the_.oracle.tasks_run;
  if (!task.shard || !task.shard->mapped) {
    wire::append(output_, wire::Result{number, wire::Status::unavailable, 0}, "no such file");
  } else if (task.shard->attach.index == task.order.poison) {
    return end("was killed by SIGSEGV");
  } else if (task.step) {
    take_step(task);
  } else if (the_.fails_everything) {
    wire::append(output_, wire::Result{number, wire::Status::error, micros}, "this PC is broken");
  } else if (!task.operands.empty()) {
    wire::append(output_, wire::Result{number, wire::Status::ok, micros},
                 joined(task.operands[0], task.operands[1]));
  } else {
    const wire::Attach& attach = task.shard->attach;
    const std::string result = task.order.answer(
        task.shard->blob, attach.index, attach.first_row + (the_.goes_wrong(task.shard->blob) ? 1 : 0));
    task.fold ? fold(*task.fold, {{attach.index}, number, micros, result})
              : wire::append(output_, wire::Result{number, wire::Status::ok, micros}, result);
  }
  end_task(task);
  running_.erase(number);
  start_tasks();
}

}  // namespace warmgrid::sim
