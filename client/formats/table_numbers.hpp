// The rows of a table as vectors, with a decimal point or a decimal comma.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/data.pb.h"

namespace warmgrid::formats {

// Whatever is no finite number, or could be two, is an input Error that says where.
class TableNumbers {
 public:
  // `header` is all that stands above the first row of the file `name`.
  TableNumbers(const pb::Layout& layout, std::string_view header, std::string name);

  // The file's next whole rows.
  void append(std::string_view rows, std::vector<float>& values);
  // 0 before the first row.
  [[nodiscard]] std::uint64_t width() const { return width_; }

 private:
  void learn_mark(const std::string& cell);
  [[nodiscard]] float number_of(std::string cell, std::size_t column) const;

  char delimiter_;
  std::string name_;
  std::uint64_t line_;
  bool has_index_ = false;  // an unnamed first column, which numbers or names the rows
  std::uint64_t width_ = 0;
  char mark_ = 0;  // the decimal one, once a value has shown it
};

}  // namespace warmgrid::formats
