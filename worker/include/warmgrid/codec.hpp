// Turns parameters and results into bytes and back, the same way in a driver and in an app.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "warmgrid/huge_pages.hpp"

namespace warmgrid {

static_assert(std::endian::native == std::endian::little, "values travel in little-endian order");

// No parameters, or no result.
struct Nothing {
  friend bool operator==(Nothing, Nothing) = default;
};

class DecodeError : public std::runtime_error {
 public:
  DecodeError(std::string_view expected, std::string_view got)
      : std::runtime_error("expected " + std::string(expected) + ", got " + std::string(got)) {}
};

// Specialise this for a type of your own, with
//   static void write(ValueWriter& out, const T& value);
//   static T read(ValueReader& in);
template <class T>
struct Codec;

namespace detail {

template <class T>
std::string type_name() {
  const std::string_view signature = __PRETTY_FUNCTION__;
  const std::size_t start = signature.find("T = ") + 4;
  return std::string(signature.substr(start, std::min(signature.find(';'), signature.size() - 1) - start));
}

inline std::string byte_count(std::size_t size) {
  return std::to_string(size) + (size == 1 ? " byte" : " bytes");
}

// Whether a T travels as its bytes in memory, so that many can be copied at once.
template <class T>
concept Flat = Codec<T>::flat;

// Whether a T that stands alone needs no length in front, since the end of the bytes gives it.
template <class T>
concept Bare = requires(const T& value) { Codec<T>::bare(value); };

template <class T>
inline constexpr bool made_of_bools = std::is_same_v<T, bool>;
template <class T>
  requires std::is_enum_v<T>
inline constexpr bool made_of_bools<T> = made_of_bools<std::underlying_type_t<T>>;
template <class T, std::size_t N>
inline constexpr bool made_of_bools<std::array<T, N>> = made_of_bools<T>;

template <class T>
void check_values(std::string_view bytes) {
  if constexpr (made_of_bools<T>) {
    for (const unsigned char byte : bytes) {
      if (byte > 1) throw DecodeError("0 or 1 for a bool", std::to_string(byte));
    }
  }
}

template <class T>
std::string_view bytes_of(const T* items, std::size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

}  // namespace detail

class ValueWriter {
 public:
  template <class... T>
  void put(const T&... values) {
    (Codec<T>::write(*this, values), ...);
  }
  void put_bytes(std::string_view bytes) {
    if (bytes.size() > bytes_.capacity()) detail::reserve_large(bytes_, bytes_.size() + bytes.size());
    bytes_.append(bytes);
  }
  void put_count(std::size_t count) {
    if (count > std::numeric_limits<std::uint32_t>::max()) {
      throw std::length_error("cannot encode " + std::to_string(count) + " items in one container");
    }
    const auto narrow = static_cast<std::uint32_t>(count);
    put_bytes(detail::bytes_of(&narrow, 1));
  }
  // A container's item takes at least one byte, so that the input's size bounds every count in it.
  template <class T>
  void put_item(const T& item) {
    const std::size_t before = bytes_.size();
    put(item);
    if (bytes_.size() == before) bytes_.push_back('\0');
  }
  std::string finish() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

class ValueReader {
 public:
  explicit ValueReader(std::string_view bytes) : rest_(bytes) {}

  template <class T>
  T get() {
    return Codec<std::remove_cv_t<T>>::read(*this);
  }
  // T is named in the error.
  template <class T>
  std::string_view get_bytes(std::size_t size) {
    if (size > rest_.size()) {
      throw DecodeError(detail::byte_count(size) + " for " + detail::type_name<T>(),
                        detail::byte_count(rest_.size()));
    }
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }
  // Never more than the bytes that remain.
  std::size_t get_count() {
    std::uint32_t count = 0;
    if (rest_.size() < sizeof count) throw DecodeError("a 4-byte length", detail::byte_count(rest_.size()));
    std::memcpy(&count, rest_.data(), sizeof count);
    rest_.remove_prefix(sizeof count);
    if (count > rest_.size()) {
      throw DecodeError(std::to_string(count) + " items", "only " + detail::byte_count(rest_.size()));
    }
    return count;
  }
  template <class T>
  T get_item() {
    const std::size_t before = rest_.size();
    T item = get<T>();
    if (rest_.size() == before) get_bytes<T>(1);
    return item;
  }
  [[nodiscard]] std::size_t remaining() const { return rest_.size(); }

 private:
  std::string_view rest_;
};

namespace detail {

template <class T>
struct FlatCodec {
  static_assert(std::is_trivially_copyable_v<T>, "specialise warmgrid::Codec for this type");
  static_assert(!std::is_pointer_v<std::remove_all_extents_t<T>> && !std::is_member_pointer_v<T>,
                "a pointer means nothing in another process");
  static constexpr bool flat = true;

  static std::string_view bare(const T& value) { return bytes_of(std::addressof(value), 1); }
  static void write(ValueWriter& out, const T& value) { out.put_bytes(bare(value)); }
  static auto read(ValueReader& in) {
    const std::string_view bytes = in.get_bytes<T>(sizeof(T));
    check_values<T>(bytes);
    std::array<char, sizeof(T)> copy;
    bytes.copy(copy.data(), copy.size());
    return std::bit_cast<T>(copy);
  }
};

template <class T>
struct EmptyCodec {
  static void write(ValueWriter&, const T&) {}
  static T read(ValueReader&) { return T{}; }
};

template <class T>
struct TextCodec {
  static std::string_view bare(std::string_view text) { return text; }
  static T from_bare(std::string_view bytes) {
    T text;
    if constexpr (std::is_same_v<T, std::string>) reserve_large(text, bytes.size());
    text = bytes;
    return text;
  }
  static void write(ValueWriter& out, std::string_view text) {
    out.put_count(text.size());
    out.put_bytes(text);
  }
  static T read(ValueReader& in) { return from_bare(in.get_bytes<char>(in.get_count())); }
};

template <class List, class Item = typename List::value_type>
struct ListWriter {
  static auto bare(const List& items)
    requires Flat<Item>
  {
    if constexpr (requires { items.data(); }) {
      return bytes_of(items.data(), items.size());
    } else {
      return std::string(items.begin(), items.end());  // vector<bool> packs its bits
    }
  }
  static void write(ValueWriter& out, const List& items) {
    out.put_count(items.size());
    if constexpr (Flat<Item>) {
      out.put_bytes(bare(items));
    } else {
      for (const Item& item : items) out.put_item(item);
    }
  }
};

template <class Array>
struct ArrayCodec {
  static void write(ValueWriter& out, const Array& items) {
    for (const auto& item : items) out.put(item);
  }
  static Array read(ValueReader& in) {
    Array items{};
    for (auto& item : items) item = in.get<typename Array::value_type>();
    return items;
  }
};

template <class Tuple, class... Fields>
struct TupleCodec {
  static void write(ValueWriter& out, const Tuple& tuple) {
    std::apply([&](const auto&... fields) { out.put(fields...); }, tuple);
  }
  // Braces fix the order of the reads.
  static Tuple read([[maybe_unused]] ValueReader& in) { return Tuple{in.get<Fields>()...}; }
};

template <class Map>
struct MapCodec {
  static void write(ValueWriter& out, const Map& map) {
    out.put_count(map.size());
    for (const auto& entry : map) out.put_item(entry);
  }
  static Map read(ValueReader& in) {
    using Entry = std::pair<typename Map::key_type, typename Map::mapped_type>;
    Map map;
    const std::size_t count = in.get_count();
    for (std::size_t i = 0; i < count; ++i) {
      map.emplace_hint(map.end(), in.get_item<Entry>());
      if (map.size() == i) throw DecodeError("distinct keys in a map", "one of them twice");
    }
    return map;
  }
};

}  // namespace detail

template <class T>
struct Codec : std::conditional_t<std::is_empty_v<T>, detail::EmptyCodec<T>, detail::FlatCodec<T>> {};

template <>
struct Codec<std::string> : detail::TextCodec<std::string> {};
// A decoded view points into the input.
template <>
struct Codec<std::string_view> : detail::TextCodec<std::string_view> {};

template <>
struct Codec<const char*> {
  static std::string_view bare(const char* text) { return text; }
  static void write(ValueWriter& out, const char* text) { out.put(bare(text)); }
};

template <std::size_t N>
struct Codec<char[N]> {
  static std::string_view bare(const char (&text)[N]) { return {text, std::find(text, text + N, '\0')}; }
  static void write(ValueWriter& out, const char (&text)[N]) { out.put(bare(text)); }
};

template <class T, std::size_t Extent>
struct Codec<std::span<T, Extent>> : detail::ListWriter<std::span<T, Extent>> {};

template <class T, class Allocator>
struct Codec<std::vector<T, Allocator>> : detail::ListWriter<std::vector<T, Allocator>> {
  using List = std::vector<T, Allocator>;

  static List from_bare(std::string_view bytes)
    requires detail::Flat<T>
  {
    if (bytes.size() % sizeof(T) != 0) {
      throw DecodeError(
          "a multiple of " + detail::byte_count(sizeof(T)) + " for a list of " + detail::type_name<T>(),
          detail::byte_count(bytes.size()));
    }
    List items;
    if constexpr (std::is_default_constructible_v<T> && !detail::made_of_bools<T>) {
      detail::reserve_large(items, bytes.size() / sizeof(T));
      items.resize(bytes.size() / sizeof(T));
      if (!bytes.empty()) std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
    } else {
      items.reserve(bytes.size() / sizeof(T));
      for (ValueReader in(bytes); in.remaining() > 0;) items.push_back(in.get<T>());
    }
    return items;
  }

  static List read(ValueReader& in) {
    const std::size_t count = in.get_count();
    if constexpr (detail::Flat<T>) {
      return from_bare(in.get_bytes<List>(count * sizeof(T)));
    } else {
      List items;
      items.reserve(std::min(count, in.remaining() / sizeof(T)));
      for (std::size_t i = 0; i < count; ++i) items.push_back(in.get_item<T>());
      return items;
    }
  }
};

template <class T, std::size_t N>
  requires(N == 0 || !detail::Flat<T>)
struct Codec<std::array<T, N>> : detail::ArrayCodec<std::array<T, N>> {};

template <class A, class B>
struct Codec<std::pair<A, B>> : detail::TupleCodec<std::pair<A, B>, A, B> {};
template <class... T>
struct Codec<std::tuple<T...>> : detail::TupleCodec<std::tuple<T...>, T...> {};
template <class... T>
struct Codec<std::map<T...>> : detail::MapCodec<std::map<T...>> {};
template <class... T>
struct Codec<std::unordered_map<T...>> : detail::MapCodec<std::unordered_map<T...>> {};

template <class T>
struct Codec<std::optional<T>> {
  static void write(ValueWriter& out, const std::optional<T>& value) {
    out.put(value.has_value());
    if (value) out.put(*value);
  }
  static std::optional<T> read(ValueReader& in) {
    if (!in.get<bool>()) return std::nullopt;
    return in.get<T>();
  }
};

template <class T>
std::string encode(const T& value) {
  if constexpr (detail::Bare<T>) {
    return Codec<std::string>::from_bare(Codec<T>::bare(value));
  } else {
    ValueWriter out;
    out.put(value);
    return out.finish();
  }
}

// Throws DecodeError unless `bytes`, which need not be trusted, hold exactly one T.
template <class T>
T decode(std::string_view bytes) {
  if constexpr (requires { Codec<T>::from_bare(bytes); }) {
    return Codec<T>::from_bare(bytes);
  } else {
    ValueReader in(bytes);
    T value = in.get<T>();
    if (in.remaining() > 0) {
      throw DecodeError(detail::byte_count(bytes.size() - in.remaining()) + " for " + detail::type_name<T>(),
                        detail::byte_count(bytes.size()));
    }
    return value;
  }
}

}  // namespace warmgrid
