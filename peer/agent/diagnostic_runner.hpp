// Runs the diagnostics of `warmgrid doctor` and `warmgrid bench net`, one at a time, on a thread of their
// own.
#pragma once

#include <atomic>
#include <filesystem>

#include "base/os/task_thread.hpp"
#include "peer/platform/machine.hpp"
#include "protocol/messages/diagnostic.pb.h"
#include "protocol/transfer/ping_pong.hpp"
#include "warmgrid/error.hpp"

namespace warmgrid::peer {

class DiagnosticRunner {
 public:
  // `done` may be called on any thread.
  DiagnosticRunner(const LinkKeyPair& keys, std::filesystem::path folder, transfer::Throttle& throttle,
                   std::function<void(pb::DiagnosticReport)> done)
      : keys_(keys), folder_(std::move(folder)), throttle_(throttle), done_(std::move(done)) {}
  ~DiagnosticRunner() { stop_.request_stop(); }

  // `partner` is the other end of a ping-pong.
  void run(const pb::DiagnosticRequest& diagnostic, const link::Endpoint& partner,
           const link::Endpoint& origin, const std::string& sandbox_problem) {
    pb::DiagnosticReport report;
    report.set_id(diagnostic.id());
    if (waiting_ >= most_waiting) {
      report.set_error("it has too many diagnostics waiting");
      return done_(report);
    }
    ++waiting_;
    thread_.post([=, this]() mutable {
      try {
        if (diagnostic.has_ping_pong())
          time(diagnostic.ping_pong(), partner, origin, report);
        else
          take_inventory(sandbox_problem, *report.mutable_inventory());
      } catch (const std::exception& error) {
        report.set_error(error.what());
      }
      --waiting_;
      done_(report);
    });
  }

 private:
  static constexpr int most_waiting = 8;

  void time(const pb::PingPong& game, const link::Endpoint& partner, const link::Endpoint& origin,
            pb::DiagnosticReport& report) {
    const transfer::PingRun rally =
        transfer::play_ping_pong(keys_, partner, origin, game.bytes(), throttle_, stop_.get_token());
    report.set_repetitions(rally.repetitions);
    report.set_round_trip_seconds(std::chrono::duration<double>(rally.time).count() / rally.repetitions);
  }

  void take_inventory(const std::string& sandbox_problem, pb::Inventory& inventory) const {
    inventory.set_sandbox_problem(sandbox_problem);
    inventory.set_python(python_version());
    for (const std::string& name : mpi_libraries()) inventory.add_mpi(name);
    inventory.set_free_disk(free_disk(folder_));
    inventory.set_physical_memory(physical_memory());
    inventory.set_free_memory(free_memory());
  }

  LinkKeyPair keys_;
  std::filesystem::path folder_;
  transfer::Throttle& throttle_;
  std::function<void(pb::DiagnosticReport)> done_;
  std::atomic<int> waiting_ = 0;
  std::stop_source stop_;
  TaskThread thread_;
};

}  // namespace warmgrid::peer
