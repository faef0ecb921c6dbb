#include "client/formats/table.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "client/formats/lines.hpp"
#include "client/formats/records.hpp"
#include "client/formats/signs.hpp"
#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::formats {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;
constexpr std::size_t most_sampled_rows = 200;

struct SampledRow {
  std::size_t start;
  std::string_view text;  // without its end
  std::vector<std::string> cells;
};

// The rows that are not empty.
std::vector<SampledRow> sample_rows(std::string_view sample, bool is_whole, char delimiter) {
  std::vector<SampledRow> rows;
  for (std::size_t start = sample.starts_with(utf8_mark) ? utf8_mark.size() : 0;
       start < sample.size() && rows.size() < most_sampled_rows;) {
    const std::size_t line_feed = find_row_end(sample, start, delimiter).line_feed;
    if (line_feed == nowhere && !is_whole) break;
    std::string_view text = sample.substr(start, line_feed - start);
    const std::size_t next = start + text.size() + 1;
    while (text.ends_with('\r')) text.remove_suffix(1);
    if (!is_empty_row(text, delimiter)) rows.push_back({start, text, cells_of(text, delimiter)});
    start = next;
  }
  return rows;
}

// Of the next row that is not empty, which may end beyond the sample.
std::size_t start_after(const SampledRow& row, std::string_view sample, char delimiter, const Input& input) {
  std::size_t start = sample.find('\n', row.start + row.text.size()) + 1;
  while (true) {
    const std::size_t line_feed = sample.find('\n', start);
    if (!is_empty_row(sample.substr(start, line_feed - start), delimiter)) return start;
    if (line_feed == nowhere)
      fail_input("{} has only empty rows in its first 1 MiB; remove them", input.name());
    start = line_feed + 1;
  }
}

// The commonest number of cells, and how many rows have it.
std::pair<std::size_t, std::size_t> usual_width(const std::vector<SampledRow>& rows) {
  std::map<std::size_t, std::size_t, std::greater<>> counts{{1, 0}};
  for (const SampledRow& row : rows) ++counts[row.cells.size()];
  return *std::ranges::max_element(counts, {}, &std::pair<const std::size_t, std::size_t>::second);
}

// Or what stands for a missing one.
bool is_figure(std::string_view cell) {
  const std::string word = lower_case(std::string(cell));
  for (const std::string_view other : {"nan", "inf", "-inf", "#n/a", "n/a", "na", "null", "none", "?", "-"}) {
    if (word == other) return true;
  }
  return word.find_first_of("0123456789") != nowhere && !word.starts_with('e') &&
         word.find_first_not_of("0123456789+-.,e/:%' \xe2\x88\x92\xc2\xa0") == nowhere;
}

bool has_figure(const SampledRow& row) { return std::ranges::any_of(row.cells, is_figure); }

std::size_t filled_cells(const SampledRow& row) {
  return static_cast<std::size_t>(std::ranges::count_if(row.cells, std::not_fn(&std::string::empty)));
}

// Commas come last, since they may be decimal. They win a tie if they give more cells and stand between
// words.
char choose_delimiter(std::string_view sample, bool is_whole, char otherwise) {
  const std::string_view start = sample.substr(sample.starts_with(utf8_mark) ? utf8_mark.size() : 0);
  if (start.starts_with("sep=") && start.find_first_of("\r\n") == 5) return start[4];
  char best = otherwise;
  std::size_t best_count = 0;
  std::size_t best_width = 0;
  bool has_commas_in_words = false;
  for (const char delimiter : std::string_view(otherwise == '\t' ? "\t" : "\t;,|")) {
    const std::vector<SampledRow> rows = sample_rows(sample, is_whole, delimiter);
    const auto [width, count] = usual_width(rows);
    const bool wins_tie = best == ';' && count == best_count && width > best_width && has_commas_in_words;
    if (width == 1 || (count <= best_count && !wins_tie) || (delimiter == '|' && best_count != 0)) continue;
    std::tie(best, best_count, best_width) = std::tie(delimiter, count, width);
    has_commas_in_words = std::ranges::any_of(rows.back().cells, [](const std::string& cell) {
      return cell.find(',') != nowhere && cell.find(", ") == nowhere && !is_figure(cell);
    });
  }
  return best;
}

// A name above rows such as "1,5": one column with decimal commas, or a title above two.
bool may_be_one_column(const std::vector<SampledRow>& rows) {
  const auto is_decimal = [](const SampledRow& row) {
    return row.cells.size() <= 2 && row.text.find_first_not_of("-0123456789,") == nowhere;
  };
  return rows.size() > 1 && rows[0].cells.size() == 1 && !has_figure(rows[0]) &&
         !rows[0].text.starts_with('#') && !rows[0].text.starts_with("sep=") &&
         usual_width(rows).first == 2 && std::all_of(rows.begin() + 1, rows.end(), is_decimal);
}

// Empty if it cannot be told.
std::optional<bool> is_header(const SampledRow& row, const SampledRow* next) {
  const auto& cells = row.cells;
  if (!has_figure(row))
    return filled_cells(row) == 1 && cells.size() > 1 && !cells[0].empty() ? std::nullopt
                                                                           : std::optional(true);
  // pandas numbers the columns of a bare array.
  std::size_t numbered = cells[0].empty() ? 1 : 0;
  for (std::size_t number = 0; numbered < cells.size() && cells[numbered] == std::to_string(number); ++number)
    ++numbered;
  const auto has_fraction = [](const std::string& cell) {
    return is_figure(cell) && cell.find_first_of(".,") != nowhere;
  };
  if (numbered == cells.size() && next != nullptr && std::ranges::any_of(next->cells, has_fraction))
    return cells.size() > 2 ? std::optional(true) : std::nullopt;
  if (numbered == cells.size() && (cells.size() >= 8 || cells[0].empty())) return std::nullopt;
  const auto figures = static_cast<std::size_t>(std::ranges::count_if(cells, is_figure));
  if (figures == filled_cells(row) || std::ranges::any_of(cells, has_fraction)) return false;
  for (std::size_t i = 0; next != nullptr && i < std::min(cells.size(), next->cells.size()); ++i) {
    if (2 * figures < cells.size() && !cells[i].empty() && !is_figure(cells[i]) && is_figure(next->cells[i]))
      return true;
  }
  return std::nullopt;
}

// A spreadsheet pads a title with delimiters. A line of several cells could be the header or a row, so it is
// a title only above a blank line or a line of names.
bool is_title(const SampledRow& row, std::size_t width, const SampledRow& next, bool stands_apart,
              bool may_have_header) {
  if (row.text.starts_with("sep=") ||
      (row.text.starts_with('#') && !is_figure(row.cells[0]) &&
       (row.cells.size() != width || width == 1 || (row.text.starts_with("# ") && !has_figure(next)))))
    return true;
  if (std::ranges::all_of(row.cells, [](const std::string& cell) { return cell.empty() || is_figure(cell); }))
    return false;
  if (width == 1) return stands_apart && !has_figure(next);
  if (row.cells.size() == 1) return true;
  const bool is_odd = row.cells.size() != width || (filled_cells(row) == 1 && !row.cells[0].empty());
  return is_odd && (stands_apart || (may_have_header && (!has_figure(next) || next.cells.size() != width)));
}

}  // namespace

bool is_table_format(std::string_view format) {
  const std::string_view option = format.substr(std::min<std::size_t>(3, format.size()));
  return (format.starts_with("csv") || format.starts_with("tsv")) &&
         (option.empty() || option == ":header" || option == ":noheader");
}

// A quote counts only at the start of a cell.
RowEnd find_row_end(std::string_view text, std::size_t start, char delimiter) {
  for (std::size_t at = start;; ++at) {
    const std::size_t line_feed = text.find('\n', at);
    const std::size_t quote = text.substr(0, line_feed).find('"', at);
    if (quote == nowhere) return {line_feed};
    const std::size_t before = text.substr(start, quote - start).find_last_not_of(' ');
    at = quote;
    if (before != nowhere && text[start + before] != delimiter) continue;
    while ((at = text.find('"', at + 1)) != nowhere && text.substr(at).starts_with("\"\"")) ++at;
    if (at == nowhere) return {.in_quotes = true};
    const std::size_t after = text.find_first_not_of(" \r", at + 1);
    if (at > line_feed && after != nowhere && text[after] != delimiter && text[after] != '\n')
      return {.line_feed = line_feed, .stray_quote = true};
  }
}

bool is_empty_row(std::string_view line, char delimiter) {
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (delimiter != 0 && line.substr(at).starts_with("\"\"") && !line.substr(at).starts_with("\"\"\""))
      ++at;
    else if (line[at] != delimiter && std::string_view(" \t\r\n\x1a").find(line[at]) == nowhere)
      return false;
  }
  return true;
}

std::vector<std::string> cells_of(std::string_view row, char delimiter) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (std::size_t at = 0; at < row.size(); ++at) {
    const char c = row[at];
    if (c == '"' && quoted && row.substr(at).starts_with("\"\""))
      cells.back() += row[at++];
    else if (c == '"' && (quoted || cells.back().empty()))
      quoted = !quoted;
    else if (c == delimiter && !quoted)
      cells.emplace_back();
    else if (!cells.back().empty() || (c != ' ' && c != '\t'))
      cells.back() += c;
  }
  for (std::string& cell : cells) cell.erase(cell.find_last_not_of(" \t\r\x1a") + 1);
  return cells;
}

Header read_table_header(Input& input, std::string_view format) {
  const std::string_view sample = input.peek(4 * limits::table_header_bytes);
  const bool is_whole = sample.size() < 4 * limits::table_header_bytes;
  char delimiter = choose_delimiter(sample, is_whole, format.starts_with("tsv") ? '\t' : ',');
  if (delimiter == ',' && may_be_one_column(sample_rows(sample, is_whole, delimiter))) {
    if (format == "csv")
      fail_input(
          "{} may be a header over one column with decimal commas, or a title over two columns; say which "
          "with --format csv:header or csv:noheader",
          input.name());
    if (format.ends_with(":header")) delimiter = ';';
  }
  const std::vector<SampledRow> rows = sample_rows(sample, is_whole, delimiter);
  if (rows.empty() && is_whole) fail_input("{} has no rows; check what wrote it", input.name());
  if (rows.empty())
    fail_input(
        "{} has no whole row in its first 1 MiB; look for a quote that is not closed, or use --format lines",
        input.name());
  const std::size_t width = usual_width(rows).first;
  std::size_t first = 0;
  for (; first + 1 < rows.size(); ++first) {
    const std::size_t end = rows[first].start + rows[first].text.size();
    const bool stands_apart = std::ranges::count(sample.substr(end, rows[first + 1].start - end), '\n') > 1;
    if (!is_title(rows[first], width, rows[first + 1], stands_apart, !format.ends_with(":noheader"))) break;
  }
  if (rows[0].text.substr(0, rows[0].text.find('"')).find('\r') != nowhere)
    fail_input("{} has lines that end in CR alone; save it with LF or CRLF", input.name());
  const std::optional<bool> has_header =
      format.size() > 3 ? format.ends_with(":header")
                        : is_header(rows[first], first + 1 < rows.size() ? &rows[first + 1] : nullptr);
  if (!has_header) {
    fail_input(
        "{0}:{1}: \"{2}\" may be a header or a row; say which with --format {3}:header or {3}:noheader",
        input.name(), count_lines(sample.substr(0, rows[first].start + 1)), excerpt(rows[first].text),
        format);
  }
  Header header{.format = delimiter == '\t' ? "tsv" : "csv"};
  header.layout.set_delimiter(std::string(1, delimiter));
  if (*has_header) header.layout.set_header(std::string(rows[first++].text));
  if (header.layout.header().size() > limits::table_header_bytes)
    fail_input("{} has a header of over {}; use --format lines", input.name(),
               format_size(limits::table_header_bytes));
  if (first == rows.size() && is_whole)
    fail_input("{} has a header and no rows; if that line is a row, use --format {}:noheader", input.name(),
               header.format);
  if (first == rows.size() && format.size() == 3)
    fail_input(
        "{} has no whole row after \"{}\" in its first 1 MiB; look for a quote that is not closed, or if "
        "that line is the header, use --format {}:header",
        input.name(), excerpt(rows.back().text), header.format);
  take_header_bytes(
      input, header,
      first < rows.size() ? rows[first].start : start_after(rows.back(), sample, delimiter, input));
  return header;
}

}  // namespace warmgrid::formats
