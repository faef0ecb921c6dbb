// Text whose records are not simply its lines: tables, JSON Lines and FASTA.
#pragma once

#include <vector>

#include "client/formats/format.hpp"
#include "client/formats/piece.hpp"

namespace warmgrid::formats {

inline constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

bool is_record_format(std::string_view format);

// Leaves the input at the first record.
Header read_records_header(Input& input, std::string_view format);

// At most `most_bytes` of records, or one that is longer, each with the empty rows after it. `line` is the
// number of the first, and afterwards of the next.
Piece take_whole_records(Input& input, const Header& header, std::size_t most_bytes, std::uint64_t& line);

}  // namespace warmgrid::formats
