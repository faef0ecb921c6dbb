#include "client/formats/element.hpp"

#include <byteswap.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace warmgrid::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "shards are read as native numbers");

struct Half {
  std::uint16_t bits;

  explicit operator double() const {
    const int exponent = bits >> 10 & 0x1f;
    const auto fraction = static_cast<float>(bits & 0x3ff);
    float size = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
    if (exponent == 0x1f) size = fraction == 0 ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -size : size;
  }
};

template <class Number>
std::vector<double> to_doubles(std::string_view bytes) {
  std::vector<double> doubles(bytes.size() / sizeof(Number));
  for (std::size_t i = 0; i < doubles.size(); ++i) {
    Number number{};
    std::memcpy(&number, &bytes[i * sizeof number], sizeof number);
    doubles[i] = static_cast<double>(number);
  }
  return doubles;
}

template <class Word, class Swap>
void swap_words(std::span<char> bytes, Swap swap) {
  for (std::size_t at = 0; at + sizeof(Word) <= bytes.size(); at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    word = swap(word);
    std::memcpy(&bytes[at], &word, sizeof word);
  }
}

}  // namespace

std::span<const NumberType> number_types() {
  static constexpr std::array<NumberType, 11> types{{
      {pb::ELEMENT_UINT8, "uint8", 1, "u1", 0x08, to_doubles<std::uint8_t>},
      {pb::ELEMENT_INT8, "int8", 1, "i1", 0x09, to_doubles<std::int8_t>},
      {pb::ELEMENT_UINT16, "uint16", 2, "u2", 0, to_doubles<std::uint16_t>},
      {pb::ELEMENT_INT16, "int16", 2, "i2", 0x0b, to_doubles<std::int16_t>},
      {pb::ELEMENT_UINT32, "uint32", 4, "u4", 0, to_doubles<std::uint32_t>},
      {pb::ELEMENT_INT32, "int32", 4, "i4", 0x0c, to_doubles<std::int32_t>},
      {pb::ELEMENT_UINT64, "uint64", 8, "u8", 0, to_doubles<std::uint64_t>},
      {pb::ELEMENT_INT64, "int64", 8, "i8", 0, to_doubles<std::int64_t>},
      {pb::ELEMENT_FLOAT16, "float16", 2, "f2", 0, to_doubles<Half>},
      {pb::ELEMENT_FLOAT32, "float32", 4, "f4", 0x0d, to_doubles<float>},
      {pb::ELEMENT_FLOAT64, "float64", 8, "f8", 0x0e, to_doubles<double>},
  }};
  return types;
}

void swap_byte_order(std::string& bytes, std::size_t unit) {
  if (unit == 2) {
    swap_words<std::uint16_t>(bytes, [](std::uint16_t word) { return bswap_16(word); });
  } else if (unit == 4) {
    swap_words<std::uint32_t>(bytes, [](std::uint32_t word) { return bswap_32(word); });
  } else if (unit == 8) {
    swap_words<std::uint64_t>(bytes, [](std::uint64_t word) { return bswap_64(word); });
  } else if (unit > 1) {
    for (std::size_t at = 0; at + unit <= bytes.size(); at += unit)
      std::reverse(&bytes[at], &bytes[at + unit]);
  }
}

}  // namespace warmgrid::formats
