// Reads vectors as floats, from an array of any number type or from text with one vector a line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace warmgrid::formats {

class Source;
class TableNumbers;
class VectorText;

// Every value is finite. Anything else, and anything ambiguous, is an input Error that says where.
class VectorReader {
 public:
  // An empty `format` is detected.
  VectorReader(const std::filesystem::path& file, const std::string& format);
  VectorReader(VectorReader&& other) noexcept;
  VectorReader& operator=(VectorReader&& other) noexcept;
  ~VectorReader();

  // An array's rows are flattened, so one of a single dimension has width 1.
  [[nodiscard]] std::uint64_t width() const { return width_; }
  // Where the header or the file's size tells; never for text.
  [[nodiscard]] std::optional<std::uint64_t> rows() const;
  // A table's names for them, if it has a header.
  [[nodiscard]] std::vector<std::string> columns() const;
  // `most_rows` vectors one after another, or all that are left. Empty at the end.
  std::vector<float> next(std::size_t most_rows);

 private:
  bool read_table_ahead();
  void append_array_rows(std::vector<float>& values, std::size_t most_rows);

  std::unique_ptr<Source> source_;
  std::unique_ptr<VectorText> text_;  // for lines
  std::unique_ptr<TableNumbers> table_;
  std::vector<float> ahead_;  // of a table
  std::uint64_t width_ = 0;
  std::uint64_t rows_read_ = 0;
};

}  // namespace warmgrid::formats
