// The shell of a rank's endpoint. The program's calls drive it, and a thread of its own while the program
// computes.
#pragma once

#include <condition_variable>
#include <mutex>

#include "jobs/mpi/preload/file_server.hpp"
#include "jobs/mpi/preload/process.hpp"
#include "jobs/mpi/preload/sockets.hpp"

namespace warmgrid::mpi {

class Line {
 public:
  // Joins the job. `start_mpi` runs on the line's thread, whose heap is apart from the program's.
  static void open(const std::function<void()>& start_mpi, bool allows_threads);
  // Null before that, and in a child process. It is never destroyed, since a program may call MPI while it
  // exits.
  static Line* current();

  [[nodiscard]] int rank() const { return endpoint_->start().rank; }
  [[nodiscard]] int size() const { return endpoint_->start().size; }

  // One thread at a time is in an MPI call, but for those that wait. Their order is logged.
  class Turn {
   public:
    Turn(Line* line, bool is_logged);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Line* line_;
  };

  // It waits only while the log is full.
  void send(int destination, Envelope envelope, std::string_view bytes);
  // The next fragment for a call that is not done. Empty if a poll fails, or another thread has finished the
  // call.
  std::optional<Fragment> next(const std::function<Wanted()>& wanted, const std::function<bool()>& is_done,
                               bool waits);
  // Empty if the first run took no such reading here.
  std::optional<std::uint64_t> read_clock(Choice::What what, std::uint64_t own);

  template <class Use>
  auto with_files(Use use) {
    const std::scoped_lock lock(mutex_);
    auto result = use(files_);
    if (rank() == 0) endpoint_->inbox.is_unbounded = !files_.empty();
    return result;
  }

  // Returns when no other rank needs this one.
  void finalize();
  void on_exit();
  [[noreturn]] void stop(int status, const std::string& why);

 private:
  using Lock = std::unique_lock<std::mutex>;

  explicit Line(bool allows_threads);
  void join();
  void run_in_background();
  void pump(const Sockets::Events& events);
  void flush();
  void hand_over();
  template <class Condition>
  void await(Lock& lock, Condition is_met);
  void take_turn(Lock& lock, const std::function<bool()>& has_work);
  void give_up_turn();
  void step();

  std::mutex mutex_;
  Sockets sockets_;
  std::optional<Endpoint> endpoint_;
  FileServer files_;
  bool allows_threads_;
  const ThreadState* turn_ = nullptr;
  int depth_ = 0;  // of calls within the turn
  int waiters_ = 0;
  std::condition_variable pumped_;
  bool awaits_clock_ = false;
  int kick_;
  bool is_background_watching_ = false;
  std::uint64_t pumps_ = 0;  // by the program's threads
  Moment crowded_until_;
  std::chrono::nanoseconds waited_{};
  bool has_finalized_ = false;
};

}  // namespace warmgrid::mpi
