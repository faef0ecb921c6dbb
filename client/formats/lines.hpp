// Cutting text between lines, at places that its content picks, so that an edit moves few of the cuts.
#pragma once

#include <cstdint>
#include <string_view>

#include "client/formats/input.hpp"
#include "client/formats/piece.hpp"

namespace warmgrid::formats {

// A last line with no LF counts.
std::uint64_t count_lines(std::string_view text);

// Takes at most `most_bytes` of lines, or one line that is longer, from an input that is not at its end.
// `lines_before` is for messages.
Piece take_lines(Input& input, std::size_t most_bytes, std::uint64_t lines_before);

}  // namespace warmgrid::formats
