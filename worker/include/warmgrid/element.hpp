// The types that a dataset's rows can be made of.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace warmgrid {

enum class Element : std::uint32_t {
  text,   // a row is a line
  bytes,  // a row is a record of no known type
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  float32,
  float64,
};

// In bytes: 1 for text and bytes, and 0 for a value that this version does not know.
constexpr std::size_t element_size(Element element) {
  constexpr std::array<std::size_t, 13> sizes{1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 4, 8};
  const auto index = static_cast<std::size_t>(element);
  return index < sizes.size() ? sizes[index] : 0;
}

constexpr std::string_view element_name(Element element) {
  constexpr std::array<std::string_view, 13> names{"text",    "bytes",   "uint8",  "int8",   "uint16",
                                                   "int16",   "uint32",  "int32",  "uint64", "int64",
                                                   "float16", "float32", "float64"};
  const auto index = static_cast<std::size_t>(element);
  return index < names.size() ? names[index] : "unknown";
}

namespace detail {

template <class T>
constexpr Element find_element() {
  if constexpr (std::is_same_v<T, float>) {
    return Element::float32;
  } else if constexpr (std::is_same_v<T, double>) {
    return Element::float64;
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool> && !std::is_same_v<T, char>) {
    constexpr bool sign = std::is_signed_v<T>;
    if (sizeof(T) == 1) return sign ? Element::int8 : Element::uint8;
    if (sizeof(T) == 2) return sign ? Element::int16 : Element::uint16;
    if (sizeof(T) == 4) return sign ? Element::int32 : Element::uint32;
    if (sizeof(T) == 8) return sign ? Element::int64 : Element::uint64;
  }
  return Element::bytes;
}

}  // namespace detail

// Element::bytes for a type that no element stands for, such as a struct or plain char.
template <class T>
inline constexpr Element element_of = detail::find_element<std::remove_cv_t<T>>();

}  // namespace warmgrid
