#include "sim/cli/summary.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "sim/world/random.hpp"

namespace warmgrid::sim {
namespace {

double in_milliseconds(Duration time) { return static_cast<double>(time / 1us) / 1000; }

std::string format_time(Duration time) {
  return time < 10s ? fmt::format("{:.1f} ms", in_milliseconds(time))
                    : fmt::format("{:.1f} s", in_seconds(time));
}

std::string digest_of(const Outcome& outcome) { return fmt::format("{:016x}", outcome.digest); }

}  // namespace

std::string summary_text(const Scenario& scenario, const Outcome& outcome, Mode mode) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    text += fmt::format("{:<12}{}\n", label, value);
  };
  const Work& work = scenario.work;
  line("pool", fmt::format("{} for {:.4g} h, with {}", count_of(scenario.pool.peers, "peer"),
                           in_seconds(scenario.length) / 3600, count_of(outcome.departures, "departure")));
  line("data", fmt::format("{} in {}, {}; {}", format_size(work.shard_size * work.shards * work.drivers),
                           count_of(work.shards * work.drivers, "shard"), count_of(work.replicas, "replica"),
                           outcome.loaded_at ? "resident after " + format_time(*outcome.loaded_at)
                                             : "never resident"));
  line("rounds", fmt::format("{} answered, {} not started, {}", outcome.rounds.size(), outcome.rounds_skipped,
                             count_of(outcome.wrong, "wrong answer")));
  if (!outcome.rounds.empty()) {
    line("latency", "median " + format_time(outcome.latency(0.5)));
    line("stalls",
         fmt::format("p99 {}, longest {}", format_time(outcome.stall(0.99)), format_time(outcome.stall(1))));
  }
  line("traffic",
       fmt::format("{} from the coordinator, {} between peers", format_size(outcome.bytes_from_origin),
                   format_size(outcome.bytes_between_peers)));
  if (mode == Mode::simulated && outcome.loaded_at)
    line("no holder", fmt::format("{:.4f}% of the time, for a shard", 100 * outcome.uncovered_share));
  line("violations", std::to_string(outcome.violation_count));
  if (mode == Mode::simulated) line("digest", digest_of(outcome));
  return text;
}

std::string summary_json(const Scenario& scenario, const Outcome& outcome, Mode mode) {
  using Json = nlohmann::ordered_json;
  const auto if_simulated = [&](const Json& value) { return mode == Mode::simulated ? value : Json(); };
  const Json json{{"rounds", outcome.rounds.size()},
                  {"wrong", outcome.wrong},
                  {"violations", outcome.violation_count},
                  {"stall_p99_ms", in_milliseconds(outcome.stall(0.99))},
                  {"digest", if_simulated(digest_of(outcome))},
                  {"seed", scenario.seed},
                  {"peers", scenario.pool.peers},
                  {"hours", in_seconds(scenario.length) / 3600},
                  {"departures", outcome.departures},
                  {"rounds_skipped", outcome.rounds_skipped},
                  {"round_p50_ms", in_milliseconds(outcome.latency(0.5))},
                  {"stall_max_ms", in_milliseconds(outcome.stall(1))},
                  {"loaded_after_s", outcome.loaded_at ? Json(in_seconds(*outcome.loaded_at)) : Json()},
                  {"bytes_moved", outcome.bytes_from_origin + outcome.bytes_between_peers},
                  {"bytes_from_origin", outcome.bytes_from_origin},
                  {"bytes_between_peers", outcome.bytes_between_peers},
                  {"no_holder_share", if_simulated(outcome.uncovered_share)}};
  return json.dump(2) + '\n';
}

}  // namespace warmgrid::sim
