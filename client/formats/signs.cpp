#include "client/formats/signs.hpp"

#include <algorithm>
#include <array>

#include "client/formats/input.hpp"
#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::formats {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t excerpt_bytes = 60;
// Random bytes hold about twice this share of odd control characters, and text next to none.
constexpr std::size_t bytes_per_odd_control = 32;

struct Packing {
  std::size_t offset;
  std::string_view magic;
  std::string_view what;
  std::string_view unpack;  // a command that writes the content to its output; empty for an archive
};

constexpr std::array<Packing, 7> packings{{
    {0, "PK\x03\x04", "a zip archive (as .npz and .xlsx files are)", ""},
    {0, "7z\xbc\xaf\x27\x1c", "a 7-Zip archive", ""},
    {257, "ustar\0"sv, "a tar archive", ""},
    {257, "ustar  \0"sv, "a tar archive", ""},
    {0, "\xfd\x37zXZ\0"sv, "compressed with xz", "xzcat"},
    {4, "1AY&SY", "compressed with bzip2", "bzcat"},

    {0, "\x04\x22\x4d\x18", "compressed with lz4", "lz4cat"},
}};

struct WideEncoding {
  std::string_view name;
  std::string_view name_with_mark;  // under this name iconv drops the mark
  std::string_view mark;
  std::size_t low_byte;
};

// UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
constexpr std::array<WideEncoding, 4> wide_encodings{{
    {"UTF-32LE", "UTF-32", "\xff\xfe\0\0"sv, 0},
    {"UTF-32BE", "UTF-32", "\0\0\xfe\xff"sv, 3},
    {"UTF-16LE", "UTF-16", "\xff\xfe", 0},
    {"UTF-16BE", "UTF-16", "\xfe\xff", 1},
}};

bool is_plain_ascii(char c) { return (c >= ' ' && c <= '~') || c == '\t' || c == '\n' || c == '\r'; }

bool is_mostly_ascii_in(const WideEncoding& encoding, std::string_view sample) {
  const std::size_t unit = encoding.mark.size();
  const std::size_t units = sample.size() / unit;
  std::size_t ascii = 0;
  for (std::size_t i = 0; i < units; ++i) {
    const std::string_view code = sample.substr(i * unit, unit);
    const auto zeros = static_cast<std::size_t>(std::ranges::count(code, '\0'));
    if (zeros == unit - 1 && is_plain_ascii(code[encoding.low_byte])) ++ascii;
  }
  return ascii * 4 > units * 3;
}

// Terminal logs and the field separators of database dumps use the others.
bool is_odd_control(unsigned char c) { return (c >= 0x02 && c <= 0x06) || (c >= 0x0e && c <= 0x19); }

}  // namespace

void refuse_packed(std::string_view sample, std::string_view file) {
  if (is_gzip(sample)) fail_input("{0} is gzipped twice; give it as <(zcat {0})", file);
  if (is_zstd(sample)) fail_input("{0} is compressed twice; give it as <(zstdcat {0})", file);
  for (const Packing& packing : packings) {
    if (!sample.substr(std::min(packing.offset, sample.size())).starts_with(packing.magic)) continue;
    if (packing.unpack.empty())
      fail_input("{} is {}; unpack it and name the files in it", file, packing.what);
    fail_input("{0} is {1}, and only gzip and zstd are read directly; give it as <({2} {0})", file,
               packing.what, packing.unpack);
  }
}

void refuse_unless_text(std::string_view sample, std::string_view file) {
  for (const WideEncoding& encoding : wide_encodings) {
    const bool marked = sample.starts_with(encoding.mark);
    if (marked || is_mostly_ascii_in(encoding, sample)) {
      fail_input("{0} is {1} text; save it as UTF-8, or give it as <(iconv -f {1} -t UTF-8 {0})", file,
                 marked ? encoding.name_with_mark : encoding.name);
    }
  }
  const auto odd = static_cast<std::size_t>(std::ranges::count_if(sample, is_odd_control));
  if (sample.find('\0') != std::string_view::npos ||
      (odd > 1 && odd * bytes_per_odd_control > sample.size())) {
    fail_input(
        "{} is binary data, but neither npy nor IDX; say what a row is with --format TYPE:WIDTH (as in "
        "float32:128) or --format records:BYTES, or use --format files to keep files whole, or --format "
        "lines if it is text after all",
        file);
  }
}

void refuse_bare_cr(std::string_view sample, std::string_view file) {
  // The last line ending shows nothing: an editor may have added an LF, and one may follow a CR.
  sample = sample.substr(0, sample.find_last_not_of("\r\n") + 1);
  if (sample.find('\r') == std::string_view::npos || sample.find('\n') != std::string_view::npos) return;
  fail_input(
      "{0} ends its lines with CR alone, and only LF ends a row; give it as <(tr '\\r' '\\n' < {0}), or use "
      "--format lines to keep it as it is",
      file);
}

std::string excerpt(std::string_view text) {
  return printable(text.substr(0, excerpt_bytes)) + (text.size() > excerpt_bytes ? "..." : "");
}

}  // namespace warmgrid::formats
