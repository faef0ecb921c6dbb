// CSV and TSV as people save them: what divides the cells, where rows end, and what stands above the first.
#pragma once

#include <vector>

#include "client/formats/format.hpp"

namespace warmgrid::formats {

// "csv" or "tsv", with ":header" or ":noheader" if the user says which.
bool is_table_format(std::string_view format);
Header read_table_header(Input& input, std::string_view format);

struct RowEnd {
  std::size_t line_feed = std::string_view::npos;
  bool in_quotes = false;    // at the end of the text
  bool stray_quote = false;  // one that spans lines does not end its cell
};
RowEnd find_row_end(std::string_view text, std::size_t start, char delimiter);
// Nothing but blanks, delimiters and empty quotes. A `delimiter` of 0 is none.
bool is_empty_row(std::string_view line, char delimiter);
// Without their quotes and the blanks around them.
std::vector<std::string> cells_of(std::string_view row, char delimiter);

}  // namespace warmgrid::formats
