// The Python literals that a .npy header is written in.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace warmgrid::formats {

// Its views point into the text that was parsed.
struct Literal {
  enum class Kind { word, string, tuple, list, dict };

  Kind kind = Kind::word;
  std::string_view source;     // as written
  std::string_view text;       // of a number or name, or between a string's quotes with escapes as written
  std::vector<Literal> items;  // in a dict, keys and values take turns
};

// Nothing if `text` is not exactly one literal.
std::optional<Literal> parse_literal(std::string_view text);

}  // namespace warmgrid::formats
