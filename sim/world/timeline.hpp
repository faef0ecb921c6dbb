// Virtual time, and the machines that events happen on.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "sim/world/random.hpp"

namespace warmgrid::sim {

using namespace std::chrono_literals;

class Host;

class Timeline {
 public:
  static constexpr Time start = Time{} + 1000h;

  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] Duration elapsed() const { return now_ - start; }

  // Work for a host is lost if it stops first, and waits while it is frozen.
  void at(Time when, std::function<void()> work, Host* host = nullptr);
  void after(Duration delay, std::function<void()> work) { at(now_ + delay, std::move(work)); }
  // Does the next thing, or moves on to `limit` and returns false if that comes first.
  bool step(Time limit);

 private:
  struct Entry {
    Time when;
    std::uint64_t order;
    std::uint32_t slot;

    bool operator<(const Entry& other) const {
      return when != other.when ? when > other.when : order > other.order;
    }
  };
  struct Work {
    std::function<void()> run;
    Host* host;
    std::uint64_t life;
  };

  Time now_ = start;
  std::uint64_t scheduled_ = 0;
  std::vector<Entry> queue_;  // a heap, of small entries so that it is quick
  std::vector<Work> slots_;
  std::vector<std::uint32_t> free_slots_;
};

// A machine's line to the network.
struct Line {
  Duration latency = 100us;  // one way, to the middle of the network
  double up = 125e6;         // bytes a second
  double down = 125e6;
  bool behind_nat = false;
};

// A machine that runs one program with one core in it.
class Host {
 public:
  Host(Timeline& timeline, std::string name, const Line& line)
      : timeline_(timeline), name_(std::move(name)), line_(line) {}
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Line& line() const { return line_; }
  [[nodiscard]] bool is_running() const { return running_; }
  [[nodiscard]] bool is_awake() const { return running_ && !frozen_; }
  // Changes whenever the program starts or stops.
  [[nodiscard]] std::uint64_t life() const { return life_; }

  void after(Duration delay, std::function<void()> work) {
    timeline_.at(timeline_.now() + delay, std::move(work), this);
  }
  // Now, or when it thaws.
  void run(std::function<void()> work);
  void freeze();
  void thaw();

  int island = 0;  // hosts reach only those on their own island
  Time control_free;
  Time uplink_free;
  Time downlink_free;
  // How long a flush may wait for more events, as in a busy process. Zero flushes after each.
  Duration batching{};

 protected:
  void begin_life();
  void end_life();
  // Call it after handing the core an event.
  void pump();
  // Carries out the core's actions, and returns when it wants to be woken.
  virtual Time flush() = 0;
  virtual void on_awake_changed() {}
  [[nodiscard]] Time now() const { return timeline_.now(); }

 private:
  void flush_now();

  Timeline& timeline_;
  std::string name_;
  Line line_;
  bool running_ = false;
  bool frozen_ = false;
  std::uint64_t life_ = 0;
  std::vector<std::function<void()>> deferred_;
  bool flush_pending_ = false;
  Time timer_ = never;
};

}  // namespace warmgrid::sim
