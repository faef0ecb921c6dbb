#include "client/formats/records.hpp"

#include <algorithm>

#include "client/formats/lines.hpp"
#include "client/formats/signs.hpp"
#include "client/formats/table.hpp"
#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::formats {
namespace {

constexpr std::size_t no_end = std::string_view::npos;
constexpr std::size_t preamble_bytes = MiB;  // of remarks and empty lines before the first record

class RecordWalk {
 public:
  // With `is_last`, the end of `text` is that of the file.
  RecordWalk(std::string_view text, bool is_last, const Header& header, const Input& input,
             std::uint64_t line)
      : text_(text), is_last_(is_last), header_(header), input_(input), line_(line) {}

  // Where the record at `start` ends, or `no_end` if more must be read to tell.
  [[nodiscard]] std::size_t end_of(std::size_t start) const {
    if (header_.format == "fasta") return sequence_end(start);
    const char delimiter = header_.layout.delimiter()[0];
    std::size_t end = delimiter != 0 ? table_row_end(start, delimiter) : json_line_end(start);
    while (end < text_.size()) {
      const std::size_t next = complete(text_.find('\n', end));
      if (next != no_end && !is_empty_row(text_.substr(end, next - end), delimiter)) return end;
      end = next;
    }
    return is_last_ ? end : no_end;
  }

 private:
  [[nodiscard]] std::size_t complete(std::size_t line_feed) const {
    return line_feed != no_end ? line_feed + 1 : is_last_ ? text_.size() : no_end;
  }

  [[noreturn]] void refuse(std::size_t start, std::string_view problem) const {
    fail_input("{}:{}: \"{}\" {}", input_.name(), line_ + std::ranges::count(text_.substr(0, start), '\n'),
               excerpt(text_.substr(start, text_.find_first_of("\r\n", start) - start)), problem);
  }

  [[nodiscard]] std::size_t sequence_end(std::size_t start) const {
    for (std::size_t mark = start; (mark = text_.find('>', mark + 1)) != no_end;) {
      const std::size_t line_feed = text_.rfind('\n', mark);
      if (line_feed == no_end || line_feed < start || text_[line_feed + 1] == ';' ||
          text_[line_feed + 1] == '#') {
        mark = std::min(text_.find('\n', mark), text_.size());
      } else if (line_feed + 1 == mark) {
        return mark;
      } else {
        refuse(line_feed + 1, "has something before its >, as when files are joined with cat; remove that");
      }
    }
    return complete(no_end);
  }

  [[nodiscard]] std::size_t table_row_end(std::size_t start, char delimiter) const {
    const RowEnd row = find_row_end(text_, start, delimiter);
    if (row.stray_quote || (row.in_quotes && is_last_))
      refuse(
          start,
          "opens a quote that is not closed at the end of a cell; close or double it, or use --format lines");
    return complete(row.line_feed);
  }

  [[nodiscard]] std::size_t json_line_end(std::size_t start) const {
    const std::size_t end = complete(text_.find('\n', start));
    if (end == no_end) return end;
    const char first = text_[text_.find_first_not_of(" \t\r", start)];
    const char last = text_[text_.find_last_not_of(" \t\r\n\x1a", end - 1)];
    const bool is_whole = first == '{'   ? last == '}'
                          : first == '[' ? last == ']'
                          : first == '"'
                              ? last == '"'
                              : std::string_view("-0123456789tfn").find(first) != no_end && last != ',';
    if (!is_whole)
      refuse(start, "is not a whole JSON value; each needs a line of its own, as `jq -c` writes them");
    return end;
  }

  std::string_view text_;
  bool is_last_;
  const Header& header_;
  const Input& input_;
  std::uint64_t line_;
};

}  // namespace

bool is_record_format(std::string_view format) {
  return format == "jsonl" || format == "fasta" || is_table_format(format);
}

Header read_records_header(Input& input, std::string_view format) {
  refuse_packed(input.peek(sample_bytes), input.name());
  refuse_unless_text(input.peek(sample_bytes), input.name());
  refuse_bare_cr(input.peek(sample_bytes), input.name());
  if (is_table_format(format)) return read_table_header(input, format);
  const std::string_view sample = input.peek(preamble_bytes);
  std::size_t start = sample.starts_with(utf8_mark) ? utf8_mark.size() : 0;
  for (std::size_t end = 0; start < sample.size(); start = end) {
    end = std::min(sample.find('\n', start), sample.size() - 1) + 1;
    const bool is_remark = format == "fasta" && (sample[start] == ';' || sample[start] == '#');
    if (!is_remark && !is_empty_row(sample.substr(start, end - start), 0)) break;
  }
  if (start == sample.size())
    fail_input("{} has no records{}; check what wrote it", input.name(),
               start < preamble_bytes ? "" : " in its first 1 MiB");
  if (format == "fasta" && sample[start] != '>')
    fail_input("{}:{}: a FASTA record starts with >, and \"{}\" does not; use --format lines", input.name(),
               count_lines(sample.substr(0, start + 1)),
               excerpt(sample.substr(start, sample.find_first_of("\r\n", start) - start)));
  Header header{.format = std::string(format)};
  take_header_bytes(input, header, start);
  return header;
}

Piece take_whole_records(Input& input, const Header& header, std::size_t most_bytes, std::uint64_t& line) {
  Piece piece;
  std::size_t cut = 0;
  for (std::size_t more = most_bytes; cut == 0; more = std::max<std::size_t>(piece.bytes.size(), 256)) {
    if (piece.bytes.size() >= limits::blob_bytes)
      fail_input("{}:{}: the record is longer than the limit of {}; {}, or use --format lines", input.name(),
                 line, format_size(limits::blob_bytes),
                 is_table_format(header.format) ? "look for a quote that is not closed" : "split it");
    input.append_to(piece.bytes, std::min(more, limits::blob_bytes - piece.bytes.size()));
    const bool is_last = input.at_end();
    const RecordWalk walk(piece.bytes, is_last, header, input, line);
    const bool takes_all = is_last && piece.bytes.size() <= most_bytes;
    CutChooser chooser(most_bytes);
    std::uint64_t rows = 0;
    for (std::size_t start = 0, end = 0; start < piece.bytes.size() && (end = walk.end_of(start)) != no_end &&
                                         (rows == 0 || end <= most_bytes);
         start = end) {
      ++rows;
      if (!takes_all && !chooser.prefers(std::string_view(piece.bytes).substr(start, end - start), end))
        continue;
      cut = end;
      piece.rows = rows;
    }
  }
  input.put_back(std::string_view(piece.bytes).substr(cut));
  piece.bytes.resize(cut);
  line += count_lines(piece.bytes);
  return piece;
}

}  // namespace warmgrid::formats
