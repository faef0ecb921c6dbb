#include "client/formats/format.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "client/formats/element.hpp"
#include "client/formats/records.hpp"
#include "client/formats/signs.hpp"
#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::formats {
namespace {

constexpr std::array headed_formats{&npy_format, &idx_format};

Header lines_header() {
  Header header{.format = "lines"};
  header.layout.set_element(pb::ELEMENT_TEXT);
  return header;
}

[[noreturn]] void refuse_format(std::string_view format) {
  std::string headed;
  for (const HeadedFormat* known : headed_formats) headed += fmt::format("{}, ", known->name);
  std::string types;
  for (const NumberType& type : number_types()) types += fmt::format(" {}", type.name);
  fail_input(
      "\"{}\" is not a format; use lines, csv, tsv, jsonl, fasta, fvecs, bvecs, ivecs, files, "
      "{}records:BYTES or TYPE:WIDTH as in float32:128 (types:{})",
      printable(format), headed, types);
}

std::string format_by_name(const std::string& file) {
  const std::map<std::string, std::string> formats{
      {".csv", "csv"},     {".tsv", "tsv"},     {".tab", "tsv"},    {".jsonl", "jsonl"}, {".ndjson", "jsonl"},
      {".fa", "fasta"},    {".fasta", "fasta"}, {".faa", "fasta"},  {".fna", "fasta"},   {".fas", "fasta"},
      {".fvecs", "fvecs"}, {".bvecs", "bvecs"}, {".ivecs", "ivecs"}};
  std::filesystem::path name = lower_case(file);
  if (name.extension() == ".gz" || name.extension() == ".zst") name = name.stem();
  return formats.contains(name.extension()) ? formats.at(name.extension()) : "";
}

// A quoted mail starts so too, but does not go on with a long line of nothing but letters.
bool looks_like_fasta(std::string_view sample) {
  const std::string_view second = sample.substr(sample.find('\n') + 1);
  const std::size_t letters =
      std::ranges::find_if_not(second,
                               [](unsigned char c) { return std::isalpha(c) != 0 || c == '*' || c == '-'; }) -
      second.begin();
  return sample.starts_with('>') && letters >= 20 &&
         letters == std::min(second.find_first_of("\r\n"), second.size());
}

Header vecs_header(Input& input, std::string_view format) {
  constexpr std::uint32_t widest = 1 << 24;
  std::uint32_t width = 0;
  input.peek(sizeof width).copy(reinterpret_cast<char*>(&width), sizeof width);
  if (width == 0 || width > widest)
    fail_input("{} is not {}: its first row claims {} values; name its real --format", input.name(), format,
               width);
  Header header{.format = std::string(format),
                .type = format == "fvecs"   ? "float32"
                        : format == "bvecs" ? "uint8"
                                            : "int32",
                .row_prefix = sizeof width};
  const NumberType& type = *find_number_type(&NumberType::name, header.type);
  header.layout.set_element(type.element);
  header.layout.set_row_bytes(width * type.bytes);
  header.layout.add_row_shape(width);
  return header;
}

// Reads "records:BYTES" or "TYPE:WIDTH".
Header records_header(std::string_view format) {
  const std::size_t colon = format.find(':');
  if (colon == std::string_view::npos) refuse_format(format);
  const std::string_view name = format.substr(0, colon);
  const NumberType* const type = find_number_type(&NumberType::name, name);
  std::uint64_t width = 0;
  const auto [end, error] = std::from_chars(format.begin() + colon + 1, format.end(), width);
  if ((type == nullptr && name != "records") || error != std::errc{} || end != format.end() || width == 0) {
    refuse_format(format);
  }
  Header header{.format = fmt::format("{}:{}", name, width)};
  header.layout.set_element(type != nullptr ? type->element : pb::ELEMENT_BYTES);
  header.layout.set_row_bytes(capped_product(width, type != nullptr ? type->bytes : 1));
  if (type != nullptr) header.layout.add_row_shape(width);
  if (header.layout.row_bytes() > limits::blob_bytes) {
    fail_input("a record of --format {} is larger than the limit of {}; use smaller records", header.format,
               format_size(limits::blob_bytes));
  }
  return header;
}

}  // namespace

const HeadedFormat* find_headed_format(std::string_view name) {
  const auto found = std::ranges::find(headed_formats, name, &HeadedFormat::name);
  return found == headed_formats.end() ? nullptr : *found;
}

bool is_vecs_format(std::string_view name) { return name == "fvecs" || name == "bvecs" || name == "ivecs"; }

Header read_header(Input& input, std::string_view format) {
  const std::string_view sample = input.peek(sample_bytes);
  if (format.empty()) {
    for (const HeadedFormat* headed : headed_formats) {
      if (headed->recognises(sample)) return headed->read_header(input);
    }
    refuse_packed(sample, input.name());
    if (const std::string named = format_by_name(input.name()); !named.empty())
      return read_header(input, named);
    refuse_unless_text(sample, input.name());
    return looks_like_fasta(sample) ? read_records_header(input, "fasta") : lines_header();
  }
  if (is_record_format(format)) return read_records_header(input, format);
  if (is_vecs_format(format)) return vecs_header(input, format);
  if (format == "lines") return lines_header();
  if (const HeadedFormat* headed = find_headed_format(format)) {
    if (headed->recognises(sample)) return headed->read_header(input);
    refuse_packed(sample, input.name());
    fail_input("{} is not in the {} format; leave out --format, or name the right one", input.name(), format);
  }
  Header header = records_header(format);
  refuse_packed(sample, input.name());
  // Its header is often a whole number of records long, and would pass for data.
  if (npy_format.recognises(sample)) {
    fail_input("{} is a NumPy file, not bare records; leave out --format", input.name());
  }
  return header;
}

void take_header_bytes(Input& input, Header& header, std::size_t count) {
  const std::size_t wanted = header.bytes.size() + count;
  if (wanted > header_bytes_limit) {
    fail_input(
        "{} claims a header of {}, over the limit of {}; save it again, with fewer fields if it has many",
        input.name(), format_size(wanted), format_size(header_bytes_limit));
  }
  input.append_to(header.bytes, count);
  if (header.bytes.size() < wanted) {
    fail_input("{} is truncated: it ends inside its {} header; copy or download it again", input.name(),
               header.format);
  }
}

std::uint64_t capped_product(std::uint64_t a, std::uint64_t b) {
  return b != 0 && a > array_bytes_limit / b ? array_bytes_limit + 1 : a * b;
}

void set_shape(Header& header, std::span<const std::uint64_t> shape, std::uint64_t element_bytes,
               std::string_view file) {
  if (shape.empty()) fail_input("{} holds a single value and no rows; save it with numpy.atleast_1d", file);
  if (shape.size() > rank_limit) fail_input("{} has more than {} dimensions; reshape it", file, rank_limit);
  std::uint64_t row_bytes = element_bytes;
  for (const std::uint64_t length : shape.subspan(1)) {
    row_bytes = capped_product(row_bytes, length);
    header.layout.add_row_shape(length);
  }
  if (shape[0] == 0) fail_input("{} has no rows; check what wrote it", file);
  if (row_bytes == 0) fail_input("{} has rows with nothing in them; check what wrote it", file);
  if (capped_product(row_bytes, shape[0]) > array_bytes_limit) {
    fail_input("{} has a damaged {} header, which claims over {}; copy it again, or name its real --format",
               file, header.format, format_size(array_bytes_limit));
  }
  if (row_bytes > limits::blob_bytes) {
    fail_input("{} has rows of {}, over the limit of {}; reshape it into more and smaller rows", file,
               format_size(row_bytes), format_size(limits::blob_bytes));
  }
  header.layout.set_row_bytes(row_bytes);
  header.rows = shape[0];
}

std::string describe(const Header& header) {
  if (!header.layout.delimiter().empty())
    return fmt::format(
        "{} with \"{}\" between cells and {}", header.format, printable(header.layout.delimiter()),
        header.layout.header().empty() ? "no header"
                                       : "the header \"" + excerpt(header.layout.header()) + '"');
  if (header.type.empty()) return header.format;
  std::string shape;
  for (const std::uint64_t length : header.layout.row_shape()) {
    shape += fmt::format("{}{}", shape.empty() ? "" : " x ", length);
  }
  return fmt::format("{} with rows of {} {}", header.format, shape.empty() ? "one" : shape,
                     excerpt(header.type));
}

}  // namespace warmgrid::formats
