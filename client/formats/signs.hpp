// Knowing by their first bytes the files that would be misread, and telling the user what to do with them.
#pragma once

#include <string>
#include <string_view>

namespace warmgrid::formats {

// Each throws an input Error or does nothing. `file` is a name that is safe to print.

// Archives, and compression other than one layer of gzip or zstd.
void refuse_packed(std::string_view sample, std::string_view file);
// Binary data, UTF-16 and UTF-32. Text in any 8-bit encoding passes.
void refuse_unless_text(std::string_view sample, std::string_view file);
// Lines that end in CR alone, which every worker would take for one line.
void refuse_bare_cr(std::string_view sample, std::string_view file);

// The start of `text`, short and safe enough for a message.
std::string excerpt(std::string_view text);

}  // namespace warmgrid::formats
