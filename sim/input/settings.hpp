// A scenario's settings by name, so that a TOML file and the flags read and check them in one way.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <span>

#include "sim/scenario.hpp"

namespace warmgrid::sim {

struct Setting {
  std::string_view section;  // in the TOML file; empty at the top
  std::string_view key;      // its flag is this with dashes
  std::string_view type;
  std::string_view help;
  // Throws an input Error that says what the value should be. Empty for those that build_scenario() reads.
  std::function<void(Scenario&, const std::string&)> set;

  [[nodiscard]] std::string flag() const;
};
std::span<const Setting> settings();

struct Value {
  std::string text;
  std::string where;  // "--peers" or "pool.toml:7: peers"
};
using Values = std::map<std::string, Value, std::less<>>;  // by key

Values read_scenario_file(const std::filesystem::path& file);
// The preset, or else the defaults; then the file's values; then the flags'.
Scenario build_scenario(const Values& from_file, const Values& from_flags);

}  // namespace warmgrid::sim
