// Text with one vector a line, as programs, spreadsheets and people write it.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/formats/source.hpp"

namespace warmgrid::formats {

class VectorText {
 public:
  // Reads ahead to learn the width. `source` must outlive this.
  explicit VectorText(Source& source);

  [[nodiscard]] std::uint64_t width() const { return width_; }
  // Appends nothing at the end.
  void append_row(std::vector<double>& values);

 private:
  struct Row {
    std::uint64_t line = 0;
    std::string text;  // without its comment and what else surrounds the numbers
    std::size_t leading_tabs = 0;
    std::vector<double> values;
  };

  std::optional<std::string_view> next_line();
  std::optional<Row> next_row();
  void parse(Row& row);
  [[nodiscard]] double number_of(std::string_view field, const Row& row) const;
  void check_like_first(const Row& row) const;
  void refuse_column_numbers(const Row& first, const Row& second) const;
  [[noreturn]] void refuse(const Row& row, std::string_view value, std::string_view problem) const;

  Source& source_;
  std::string lines_;  // the part from `taken_` on is still to be read
  std::size_t taken_ = 0;
  std::uint64_t line_ = 0;
  bool points_are_decimal_ = false;  // a value between semicolons has shown it
  std::deque<Row> ahead_;            // the first two rows, until they are handed out
  // These three describe the first row, and are 0 until it has been read.
  std::uint64_t width_ = 0;
  std::uint64_t first_line_ = 0;
  std::size_t leading_tabs_ = 0;
};

}  // namespace warmgrid::formats
