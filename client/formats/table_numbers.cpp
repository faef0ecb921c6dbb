#include "client/formats/table_numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "client/formats/signs.hpp"
#include "client/formats/table.hpp"
#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::formats {
namespace {

// As 1,234,567 is by commas.
bool is_grouped_by(std::string_view whole, char mark) {
  if (whole.starts_with('-') || whole.starts_with('+')) whole.remove_prefix(1);
  if (whole.size() < 5 || whole.size() % 4 == 0 || whole[0] == '0') return false;
  for (std::size_t at = 0; at < whole.size(); ++at) {
    if ((whole.size() - at) % 4 == 0 ? whole[at] != mark
                                     : std::isdigit(static_cast<unsigned char>(whole[at])) == 0)
      return false;
  }
  return true;
}

template <class Visit>
void for_each_row(std::string_view rows, char delimiter, Visit visit) {
  for (std::size_t start = 0; start < rows.size();) {
    const std::string_view row = rows.substr(start, find_row_end(rows, start, delimiter).line_feed - start);
    visit(row);
    start += row.size() + 1;
  }
}

}  // namespace

TableNumbers::TableNumbers(const pb::Layout& layout, std::string_view header, std::string name)
    : delimiter_(layout.delimiter()[0]), name_(std::move(name)), line_(std::ranges::count(header, '\n')) {
  if (layout.header().empty()) return;
  std::vector<std::string> names = cells_of(layout.header(), delimiter_);
  has_index_ = names.size() > 1 && names[0].empty();
  while (!names.empty() && names.back().empty()) names.pop_back();
  width_ = names.size() - (has_index_ ? 1 : 0);
}

void TableNumbers::learn_mark(const std::string& cell) {
  const std::size_t last = cell.find_last_of(".,");
  if (mark_ == 0 && last != std::string::npos && !is_grouped_by(cell, cell[last])) mark_ = cell[last];
}

float TableNumbers::number_of(std::string cell, std::size_t column) const {
  const std::string written = cell;
  const auto refuse = [&](std::string_view problem) {
    fail_input("{}:{}: column {}, \"{}\", {}", name_, line_, column + 1, excerpt(written), problem);
  };
  if (cell.starts_with("\xe2\x88\x92")) cell.replace(0, 3, "-");
  const char mark = mark_ != 0 ? mark_ : delimiter_ == ';' ? ',' : '.';
  if (const char other = mark == ',' ? '.' : ','; cell.find(other) != std::string::npos) {
    if (mark_ == 0)
      refuse(
          "may have a decimal mark or one for thousands; save the file with no marks for thousands, or with "
          "more decimals");
    if (!is_grouped_by(std::string_view(cell).substr(0, cell.find(mark)), other))
      refuse(fmt::format("is not a number with the decimal \"{}\" that others have", mark));
    std::erase(cell, other);
  }
  std::ranges::replace(cell, ',', '.');
  double value = 0;
  const char* const last = cell.data() + cell.size();
  const auto [end, error] =
      std::from_chars(cell.data() + (cell.starts_with('+') && !cell.starts_with("+-") ? 1 : 0), last, value);
  if (cell.empty()) refuse("is empty; fill it in, or remove the row");
  if (error != std::errc{} || end != last)
    refuse("is not a number; every column must hold numbers, so remove labels, units and totals");
  if (!std::isfinite(static_cast<float>(value)))
    refuse("is not a finite float32; replace it, or remove the row");
  return static_cast<float>(value);
}

void TableNumbers::append(std::string_view rows, std::vector<float>& values) {
  for_each_row(rows, delimiter_, [&](std::string_view row) {
    if (mark_ != 0) return;
    const std::vector<std::string> cells = cells_of(row, delimiter_);
    std::for_each(cells.begin() + (has_index_ ? 1 : 0), cells.end(),
                  [&](const std::string& cell) { learn_mark(cell); });
  });
  for_each_row(rows, delimiter_, [&](std::string_view row) {
    ++line_;
    if (is_empty_row(row, delimiter_)) return;
    std::vector<std::string> cells = cells_of(row, delimiter_);
    const std::size_t first = has_index_ ? 1 : 0;
    while (cells.size() > first + width_ && cells.back().empty()) cells.pop_back();
    if (width_ == 0) width_ = cells.size();
    if (cells.size() != first + width_)
      fail_input("{}:{}: \"{}\" has {}, but the table has {}; quote a number that has a comma in it", name_,
                 line_, excerpt(row), count_of(cells.size(), "cell"), count_of(first + width_, "column"));
    for (std::size_t column = first; column < cells.size(); ++column)
      values.push_back(number_of(std::move(cells[column]), column));
  });
}

}  // namespace warmgrid::formats
