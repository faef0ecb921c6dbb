#include "worker/session.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <thread>

#include "worker/inbox.hpp"
#include "worker/loader.hpp"
#include "worker/runner.hpp"

namespace warmgrid::worker {
namespace {

constexpr std::size_t max_shards = 60'000;  // each is a mapping, and Linux allows 65,530
// How long cancelled tasks get to clean up, by ending their child processes say, after a hang-up.
constexpr std::chrono::milliseconds exit_grace{200};

void complain(const char* problem) {
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, problem);
}

bool started_by_a_peer() {
  struct stat channel{};
  struct stat board{};
  return fstat(wire::channel_fd, &channel) == 0 && S_ISSOCK(channel.st_mode) &&
         fstat(wire::board_fd, &board) == 0 && board.st_size >= static_cast<off_t>(sizeof(wire::Board));
}

struct UnmapBoard {
  void operator()(wire::Board* board) const { munmap(board, sizeof *board); }
};

std::unique_ptr<wire::Board, UnmapBoard> map_board() {
  void* board = mmap(nullptr, sizeof(wire::Board), PROT_READ | PROT_WRITE, MAP_SHARED, wire::board_fd, 0);
  if (board == MAP_FAILED) throw_errno("cannot map the peer's board");
  return {static_cast<wire::Board*>(board), {}};
}

void wait_for(std::span<pollfd> fds, int milliseconds = -1) {
  while (poll(fds.data(), fds.size(), milliseconds) < 0) {
    if (errno != EINTR) throw_errno("cannot wait for the peer");
  }
}

// Threads that can be waited for with a deadline.
class TaskThreads {
 public:
  template <class Body>
  void start(Body body) {
    threads_.emplace_back([this, body = std::move(body)]() mutable {
      body();
      const std::lock_guard lock(mutex_);
      ++ended_;
      changed_.notify_one();
    });
  }

  bool join_within(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, patience, [&] { return ended_ == threads_.size(); })) return false;
    for (std::thread& thread : threads_) thread.join();
    return true;
  }

 private:
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t ended_ = 0;
};

// Everything after Hello. The channel's thread runs none of the app's code but the destructors of decoded
// values, and never touches the disk, so it always answers.
class Session {
 public:
  Session(const warmgrid_worker& app, Inbox& inbox, std::uint32_t threads, std::string_view folder)
      : app_(app), inbox_(inbox), threads_(threads), folder_(folder) {}

  int run() {
    int status = 0;
    try {
      start();
      converse();
    } catch (const std::exception& error) {
      complain(error.what());
      status = 1;
    }
    scheduler_.stop();
    loader_.stop();
    outbox_.close();
    // Returning would destroy what a running task still uses.
    if (!task_threads_.join_within(exit_grace)) std::_Exit(status);
    return status;
  }

 private:
  void start() {
    task_threads_.start([this] { loader_.run(); });
    for (std::size_t i = 0; i < threads_; ++i) {
      task_threads_.start([this, i] { TaskThread(app_, scheduler_, outbox_, alarm_, *board_, i).run(); });
    }
    reply(wire::Ready{wire::version});
  }

  void converse() {
    handle_messages();
    for (;;) {
      const short events = outbox_.stalled() ? POLLIN | POLLOUT : POLLIN;
      std::array<pollfd, 2> fds{{{wire::channel_fd, events}, {alarm_.fd(), POLLIN}}};
      const bool may_fold = spares_.use_count() > 1;
      wait_for(fds, spares_->expire() || may_fold ? SpareBuffers::kept_time.count() : -1);
      if (fds[1].revents != 0) {
        alarm_.silence();
        outbox_.flush();
        scheduler_.wake_for_everything();
      }
      if ((fds[0].revents & POLLOUT) != 0) outbox_.resume();
      if ((fds[0].revents & ~POLLOUT) != 0) {
        if (!inbox_.receive()) return;
        handle_messages();
      }
    }
  }

  void handle_messages() {
    while (std::optional<Message> message = inbox_.next()) handle(*message);
    if (std::exchange(replied_, false)) outbox_.flush();
    scheduler_.wake_enough();
  }

  void handle(Message& message) {
    switch (message.type) {
      case wire::Type::attach:
        return on_attach(message.body);
      case wire::Type::layout:
        return on_layout(message.body);
      case wire::Type::step:
        step_ = take_fields<wire::Step>(message.body);
        return;
      case wire::Type::fold:
        return on_fold(message.body);
      case wire::Type::broadcast:
        return on_broadcast(message);
      case wire::Type::operand:
        take_fields<wire::Operand>(message.body);
        return operands_.push_back(std::move(message));
      case wire::Type::use:
        return uses_.push_back(broadcasts_.at(take_fields<wire::Use>(message.body).number));
      case wire::Type::forget:
        return void(broadcasts_.erase(take_fields<wire::Forget>(message.body).number));
      case wire::Type::detach:
        return on_detach(take_fields<wire::Detach>(message.body));
      case wire::Type::run:
        return on_run(message);
      case wire::Type::cancel:
        return on_cancel(take_fields<wire::Cancel>(message.body));
      case wire::Type::defer:
        return scheduler_.defer(take_fields<wire::Defer>(message.body));
      case wire::Type::ping:
        return reply(wire::Pong{take_fields<wire::Ping>(message.body).token});
      default:
        return;
    }
  }

  void on_layout(std::string_view body) {
    const auto fields = take_fields<wire::Layout>(body);
    Layout layout{.delimiter = static_cast<char>(fields.delimiter)};
    while (layout.row_shape.size() < fields.rank)
      layout.row_shape.push_back(take_fields<std::uint64_t>(body));
    layout.header = body;
    layout_ = std::make_shared<const Layout>(std::move(layout));
  }

  void on_attach(std::string_view body) {
    const auto attach = take_fields<wire::Attach>(body);
    if (slots_.contains(attach.slot)) throw std::runtime_error("the peer attached one slot twice");
    if (slots_.size() == max_shards) return reply(wire::Attached{attach.slot});  // its tasks are unavailable
    const auto slot =
        std::make_shared<AttachedShard>(attach, layout_, folder_ + '/' + std::string(body), app_.prepare);
    slots_.emplace(attach.slot, slot);
    if (attach.lazy != 0) {
      slot->announced = true;
      reply(wire::Attached{attach.slot});
    }
    loader_.add(slot);
  }

  void on_detach(const wire::Detach& detach) {
    if (auto entry = slots_.extract(detach.slot)) scheduler_.detach(std::move(entry.mapped()));
  }

  void on_fold(std::string_view body) {
    const auto terms = take_fields<wire::Fold>(body);
    std::vector<Span> blocks;
    while (blocks.size() < terms.blocks) blocks.push_back(take_fields<Span>(body));
    const auto own = app_.folds.find(body);
    if (Join join = own != app_.folds.end() ? own->second : built_in_fold(body))
      fold_ = std::make_unique<RunFold>(std::move(join), terms, std::move(blocks), outbox_, spares_);
  }

  void on_broadcast(Message& message) {
    const auto value = std::make_shared<SharedValue>();
    broadcasts_[take_fields<wire::Broadcast>(message.body).number] = value;
    value->storage = std::move(message.storage);
    value->bytes = message.body;
  }

  void on_run(Message& message) {
    std::string_view body = message.body;
    const auto run = take_fields<wire::Run>(body);
    const std::uint64_t slot_bytes = std::uint64_t{run.tasks} * sizeof(std::uint32_t);
    if (body.size() != slot_bytes + run.operation_size + run.code_size + run.parameters_size) {
      throw std::runtime_error("the sizes in a message from the peer do not add up");
    }
    std::vector<ShardRef> slots(run.tasks);
    for (ShardRef& slot : slots) {
      if (const auto found = slots_.find(take_fields<std::uint32_t>(body)); found != slots_.end()) {
        slot = found->second;
      }
    }
    auto request = std::make_shared<Request>();
    request->inputs.number = run.first_task;
    request->inputs.parameters.storage = std::move(message.storage);
    request->inputs.broadcasts = std::exchange(uses_, {});
    request->fold = std::move(fold_);
    request->operands = std::exchange(operands_, {});
    if (request->fold && request->operands.size() == 2)
      request->join = std::exchange(request->fold, {})->join();
    request->step = std::exchange(step_, std::nullopt);
    request->name = body.substr(0, run.operation_size);
    request->code = body.substr(run.operation_size, run.code_size);
    request->inputs.parameters.bytes = body.substr(run.operation_size + run.code_size);
    if (const auto found = app_.operations.find(request->name); found != app_.operations.end()) {
      request->operation = &found->second;
    }
    scheduler_.submit(run, std::move(request), std::move(slots));
  }

  void on_cancel(const wire::Cancel& range) {
    for (const std::uint64_t task : scheduler_.cancel(range)) {
      reply(wire::Result{task, wire::Status::cancelled, 0});
    }
  }

  template <class Fields>
  void reply(const Fields& fields) {
    outbox_.add(fields);
    replied_ = true;
  }

  const warmgrid_worker& app_;
  Inbox& inbox_;
  const std::size_t threads_;
  const std::string folder_;
  const std::unique_ptr<wire::Board, UnmapBoard> board_ = map_board();
  const std::shared_ptr<SpareBuffers> spares_ = std::make_shared<SpareBuffers>();  // each fold has it too
  Alarm alarm_;
  Outbox outbox_{wire::channel_fd, alarm_};
  Scheduler scheduler_{threads_, alarm_};
  Loader loader_{scheduler_, outbox_, alarm_};
  std::unordered_map<std::uint32_t, ShardRef> slots_;
  std::shared_ptr<const Layout> layout_ = std::make_shared<const Layout>();
  std::unordered_map<std::uint64_t, std::shared_ptr<const SharedValue>> broadcasts_;
  // For the next Run.
  std::optional<wire::Step> step_;
  std::unique_ptr<RunFold> fold_;
  std::vector<Message> operands_;
  std::vector<std::shared_ptr<const SharedValue>> uses_;
  TaskThreads task_threads_;
  bool replied_ = false;
};

// Nothing if the peer hangs up first.
std::optional<Message> wait_for_hello(Inbox& inbox) {
  for (;;) {
    std::array<pollfd, 1> channel{{{wire::channel_fd, POLLIN}}};
    wait_for(channel);
    if (!inbox.receive()) return std::nullopt;
    while (std::optional<Message> message = inbox.next()) {
      if (message->type == wire::Type::hello) return message;
    }
  }
}

}  // namespace

int serve(const warmgrid_worker& app) {
  if (!started_by_a_peer()) {
    complain(
        "this is a warmgrid app, which a peer starts; it cannot be run by hand.\n"
        "Deploy it from a driver program, with grid.deploy(PATH).");
    return 2;
  }
  fcntl(wire::channel_fd, F_SETFD, FD_CLOEXEC);
  fcntl(wire::board_fd, F_SETFD, FD_CLOEXEC);
  try {
    Inbox inbox(wire::channel_fd);
    std::optional<Message> message = wait_for_hello(inbox);
    if (!message) return 0;
    const auto hello = take_fields<wire::Hello>(message->body);
    return Session(app, inbox, std::clamp(hello.threads, 1U, wire::max_threads), message->body).run();
  } catch (const std::exception& error) {
    complain(error.what());
    return 1;
  }
}

}  // namespace warmgrid::worker
