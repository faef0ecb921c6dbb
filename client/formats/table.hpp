// CSV and TSV as people save them: what divides the cells, and what stands above the first row.
#pragma once

#include "client/formats/format.hpp"

namespace warmgrid::formats {

// "csv" or "tsv", with ":header" or ":noheader" if the user says which.
bool is_table_format(std::string_view format);
// Whether an option is set that only a table can have. Throws an input Error for a wrong value.
bool asks_for_table(const TextOptions& options);
// `header` has the lines that were skipped.
Header read_table_header(Input& input, std::string_view format, const ReadOptions& options, Header header);

}  // namespace warmgrid::formats
