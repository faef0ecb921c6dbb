// Builds small files in each format, independently of the code that reads and writes them.
#pragma once

#include <fmt/core.h>
#include <zlib.h>

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/scratch.hpp"

namespace warmgrid::test {

inline std::string gzip(std::string bytes) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

inline std::string npy_with_dict(std::string dict, char version = 1) {
  const std::size_t start = version == 1 ? 10 : 12;
  while ((start + dict.size() + 1) % 64 != 0) dict += ' ';
  dict += '\n';
  std::string header = std::string("\x93NUMPY") + version + '\0';
  for (std::size_t i = 8; i < start; ++i) header += static_cast<char>(dict.size() >> (i - 8) * 8);
  return header + dict;
}

inline std::string npy(std::string_view descr, std::string_view shape, char version = 1) {
  return npy_with_dict(fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", descr, shape),
                       version);
}

inline std::string idx(char type, const std::vector<std::uint32_t>& shape) {
  std::string header{0, 0, type, static_cast<char>(shape.size())};
  for (const std::uint32_t length : shape) {
    for (const int shift : {24, 16, 8, 0}) header += static_cast<char>(length >> shift);
  }
  return header;
}

template <class Number>
std::string bytes_of(std::initializer_list<Number> numbers) {
  return {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(Number)};
}

// Matches a callable that throws an input Error whose message contains `text`.
inline auto IsRefused(const std::string& text) {
  return testing::Throws<Error>(testing::AllOf(testing::Property(&Error::kind, Error::Kind::input),
                                               testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace warmgrid::test
