// What a peer remembers from run to run, in state.json: its owner's pause, and what it has contributed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace warmgrid::peer {

struct Contribution {
  std::uint64_t tasks = 0;
  double cpu_seconds = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_sent = 0;

  bool operator==(const Contribution&) const = default;
};

// As `status --json` gives it.
nlohmann::ordered_json contribution_json(const Contribution& given, std::int64_t since);

struct Diary {
  static constexpr std::int64_t until_resumed = std::numeric_limits<std::int64_t>::max();

  // Starts afresh if the file is missing or damaged. Throws if it is in a newer format.
  explicit Diary(const std::filesystem::path& folder);
  void save() const;

  std::filesystem::path file;
  std::int64_t since = 0;  // these two in Unix time
  std::int64_t paused_until = 0;
  Contribution contribution;
  std::string refusal;    // why the coordinator last turned this peer away, unless it has since let it in
  double disk_share = 0;  // as last preferred
};

}  // namespace warmgrid::peer
