// Works out where a run's time went, and which peers held it up. Times are in seconds.
#pragma once

#include "console/profile/recording.hpp"

namespace warmgrid::cli {

struct Spread {
  explicit Spread(std::vector<double> values = {});
  std::size_t count = 0;
  double total = 0, min = 0, mean = 0, deviation = 0, p50 = 0, p90 = 0, p99 = 0, max = 0;
};

// When one peer's part of a round did what, from the round's start. The line is taken to be as slow each way.
struct PartTimes {
  PartTimes(const pb::ProfiledRound& round, const pb::Trace::Part& part);
  double sent, arrived, began, computed, answered;
};

struct Analysis {
  explicit Analysis(const Recording& recording);

  // Along the way through the peer that answered last.
  Spread round, queue, network, compute, fold;
  double busy_seconds = 0;  // in which any round was open
  // What rounds would have saved had every peer answered at the mean time.
  double imbalance = 0;

  struct Operation {
    std::string name;
    std::string dataset;
    Spread round;
  };
  std::vector<Operation> operations;

  struct Peer {
    std::string name;
    std::uint64_t rounds = 0;
    std::uint64_t tasks = 0;
    std::uint64_t last = 0;        // rounds in which it answered last
    std::uint64_t unfinished = 0;  // parts that it was lost in, or beaten to
    double compute = 0;
    double imbalance = 0;
    double own_pace = 0;  // these two sum its time for a byte, and the other peers', over the same rounds
    double others_pace = 0;
    double own_bytes = 0;  // likewise, its data and the others' mean
    double others_bytes = 0;
    bool culprit = false;

    [[nodiscard]] double slowness() const { return others_pace > 0 ? own_pace / others_pace : 1; }
  };
  std::vector<Peer> peers;  // the worst first

  std::vector<std::string> job_findings;

  // Sentences that say what matters most.
  [[nodiscard]] std::vector<std::string> findings() const;

 private:
  static std::string describe(const pb::ProfiledJob& job);
};

std::string format_seconds(double seconds);

}  // namespace warmgrid::cli
