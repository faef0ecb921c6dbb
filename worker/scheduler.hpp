// Decides what each task thread does next, and which threads are worth waking.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "worker/alarm.hpp"
#include "worker/attached_shard.hpp"
#include "worker/inbox.hpp"
#include "worker/run_fold.hpp"

namespace warmgrid::worker {

using Duration = std::chrono::nanoseconds;

// What the tasks of one Run message share.
struct Request {
  Inputs inputs;                         // whose parameters hold the whole message
  const Operation* operation = nullptr;  // null if the app has none of that name
  std::string_view name;
  std::string_view code;
  std::optional<wire::Step> step;
  std::unique_ptr<RunFold> fold;
  Join join;  // of the two operands
  std::vector<Message> operands;
};

struct Work {
  enum class Kind { none, task, prepare, release, stop };
  Kind kind = Kind::none;
  ShardRef slot;  // null for a task on a slot that is not attached
  std::shared_ptr<const Request> request;
  std::uint64_t task = 0;
  bool alone = false;
  // The slots of the next tasks, for a batch operation. Those beyond `followers_ended` go back to the queue.
  std::vector<ShardRef> followers;
  std::size_t followers_ended = 0;
};

class Scheduler {
  struct Lane;

 public:
  // Queued work that is expected to take less than this in all is not worth a second thread's wake-up.
  static constexpr Duration brief = std::chrono::microseconds{50};
  // Tasks that take less than this go to a batch operation together.
  static constexpr Duration quick = std::chrono::microseconds{500};
  static constexpr std::size_t most_followers = 255;
  static constexpr std::size_t calls_to_trust = 8;
  // Beyond this many lanes, the idle ones are forgotten along with the time that they used.
  static constexpr std::size_t remembered_lanes = 1024;

  // A task thread's place. The thread may let go of its work's slot and request, and changes nothing else.
  class alignas(64) ThreadState {
   public:
    ThreadState() { sem_init(&wake_, 0, 0); }
    ThreadState(const ThreadState&) = delete;
    ThreadState& operator=(const ThreadState&) = delete;
    ~ThreadState() { sem_destroy(&wake_); }
    // Must follow each `next` that gave no work.
    void sleep();

    Work work;
    std::atomic<bool> cancelled = false;
    std::atomic<bool> followers_cancelled = false;  // all of them

   private:
    friend Scheduler;
    sem_t wake_;
    Lane* lane_ = nullptr;
    const Operation* operation_ = nullptr;
    bool woken_ = false;
  };

  Scheduler(std::size_t threads, Alarm& alarm);

  [[nodiscard]] std::size_t threads() const { return threads_.size(); }
  ThreadState& state_of(std::size_t thread) { return threads_[thread]; }
  // Ends the thread's work, which took `spent`, and gives it the next if there is any.
  void next(ThreadState& own, Duration spent);

  // These four wake nobody, so that a batch of messages can share one `wake_enough`.
  void submit(const wire::Run& run, std::shared_ptr<const Request> request, std::vector<ShardRef> slots);
  // Returns the tasks that were still queued.
  std::vector<std::uint64_t> cancel(const wire::Cancel& range);
  void defer(const wire::Defer& range);
  void detach(ShardRef slot);

  void wake_enough();
  // For when the work has turned out not to be brief.
  void wake_for_everything();

  void prepare_when_idle(const ShardRef& slot);
  void let_go(ShardRef slot);

  // Cancels what is running and starts nothing more.
  void stop();
  [[nodiscard]] const std::atomic<bool>& stopping() const { return stopping_; }

 private:
  // Consecutive tasks of one request.
  struct Batch {
    std::shared_ptr<const Request> request;
    std::uint64_t first_task;
    std::vector<ShardRef> slots;
    std::size_t started = 0;  // less than slots.size()
    Duration estimate;        // for each task
    bool alone;
  };

  struct Lane {
    [[nodiscard]] bool has_work() const { return !urgent.empty() || !ordinary.empty(); }
    std::deque<Batch>& first_queue() { return urgent.empty() ? ordinary : urgent; }

    std::deque<Batch> urgent;
    std::deque<Batch> ordinary;
    std::deque<Batch> deferred;
    std::size_t running = 0;
    Duration used{};
    const Operation* last_operation = nullptr;
    Duration estimate{};          // for a task of `last_operation`
    std::size_t quick_calls = 0;  // in a row
  };

  Lane& lane_of(std::uint32_t number);
  Lane& most_deserving_lane();
  void finish(ThreadState& own, Duration spent);
  void assign(ThreadState& own);
  void assign_task(ThreadState& own, Lane& lane);
  void take_followers(Work& work, const Lane& lane, Batch& batch);
  void take_block(Work& work, Batch& batch);
  void return_followers(ThreadState& own, Lane& lane);
  [[nodiscard]] bool is_deferred(const Batch& batch) const;
  void count_as_queued(const Batch& batch, int sign);
  void set_aside_deferred();
  void restore_deferred(Lane& lane);
  void cancel_queued(std::deque<Batch>& queue, const wire::Cancel& range, std::vector<std::uint64_t>& ended);
  void let_go_locked(ShardRef slot);
  [[nodiscard]] std::size_t startable() const;
  void wake(std::unique_lock<std::mutex>& lock, std::size_t wanted);

  Alarm& alarm_;
  std::mutex mutex_;
  std::vector<ThreadState> threads_;
  std::vector<ThreadState*> asleep_;  // the last has the warmest cache
  std::size_t waking_ = 0;
  std::size_t running_ = 0;
  bool exclusive_ = false;  // a task is running alone
  std::atomic<bool> stopping_ = false;

  std::unordered_map<std::uint32_t, Lane> lanes_;
  std::vector<Lane*> waiting_;                       // the lanes that have work
  std::map<std::uint64_t, std::uint64_t> deferred_;  // the ranges' first tasks, by their ends
  Duration floor_{};  // the least `used` that a lane can return with: idleness earns no credit
  std::size_t queued_ = 0;
  Duration expected_{};  // the sum of the queued tasks' estimates
  std::deque<std::weak_ptr<AttachedShard>> unprepared_;
  std::vector<ShardRef> leaving_;
};

}  // namespace warmgrid::worker
