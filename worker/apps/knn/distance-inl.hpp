// The arithmetic that both kernels share, compiled once for each Highway target.
#if defined(WARMGRID_KNN_DISTANCE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARMGRID_KNN_DISTANCE_INL
#undef WARMGRID_KNN_DISTANCE_INL
#else
#define WARMGRID_KNN_DISTANCE_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "worker/apps/knn/knn.hpp"

HWY_BEFORE_NAMESPACE();
namespace warmgrid::knn::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::CappedTag<T, 16>;
template <class T>
using Vec = hn::Vec<Tag<T>>;

inline constexpr std::size_t lanes = hn::MaxLanes(Tag<float>());
inline constexpr std::size_t cache_line = 64;
inline constexpr float infinity = std::numeric_limits<float>::infinity();

// The distance that an answer reports. Column j goes to sum j % 8 and the sums are added as a tree, so
// vectors of any length give the same bits. The build forbids fusing the multiply with the add.
template <class Row, class Query>
HWY_NOINLINE double exact_distance(const Row* row, const Query* query, std::size_t width) {
  std::array<double, 8> sums{};
  const std::size_t whole = width - width % sums.size();
  const hn::CappedTag<double, 4> d;
  const auto load = [&]<class Value>(const Value* from) HWY_ATTR {
    if constexpr (std::is_same_v<Value, double>) {
      return hn::LoadU(d, from);
    } else {
      std::array<float, 4> values;
      for (std::size_t i = 0; i < hn::MaxLanes(d); ++i) values[i] = from[i];
      return hn::PromoteTo(d, hn::LoadU(hn::Rebind<float, hn::CappedTag<double, 4>>(), values.data()));
    }
  };
  for (std::size_t j = 0; j < whole; j += sums.size()) {
    for (std::size_t i = 0; i < sums.size(); i += hn::MaxLanes(d)) {
      const auto gap = hn::Sub(load(row + j + i), load(query + j + i));
      hn::StoreU(hn::Add(hn::LoadU(d, &sums[i]), hn::Mul(gap, gap)), d, &sums[i]);
    }
  }
  for (std::size_t j = whole; j < width; ++j) {
    const double gap = static_cast<double>(row[j]) - static_cast<double>(query[j]);
    sums[j - whole] += gap * gap;
  }
  const double sum =
      ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
  return std::isnan(sum) ? nan_distance : sum;
}

// The relative error allowed for in a float32 estimate. With u = 2^-24, the direct kernel needs
// (width + 3)u and the blocked one (3 width + 6)u, to first order. The rest covers the higher orders,
// the rounding in exact_distance and that of the limit itself.
inline double slack(std::size_t width) { return static_cast<double>(width + 8) * 0x1p-22; }

// A row within `radius` has a float32 estimate of at most this, if estimates leave out `omitted`.
// Estimates may be NaN, so a row is passed over only when `estimate > limit`.
inline float estimate_limit(double radius, double omitted, std::size_t width) {
  const double underflow = static_cast<double>(width) * 0x1p-122;
  const double limit = radius * (1 + slack(width)) - omitted + underflow;
  return limit < 0x1p126 ? static_cast<float>(limit) : infinity;
}

HWY_INLINE Vec<float> load_floats(const float* from) { return hn::LoadU(Tag<float>(), from); }

HWY_INLINE Vec<float> load_floats(const std::uint8_t* from) {
  const auto bytes = hn::LoadU(hn::Rebind<std::uint8_t, Tag<float>>(), from);
  return hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<std::int32_t>(), bytes));
}

template <class Value>
HWY_INLINE Vec<float> differences(const Value* values, const float* others) {
  return hn::Sub(load_floats(values), load_floats(others));
}

// Rounded after the subtraction, so the error is no larger than between floats.
template <class Value>
HWY_INLINE Vec<float> differences(const Value* values, const double* others) {
  std::array<float, lanes> all;
  for (std::size_t i = 0; i < lanes; ++i) all[i] = static_cast<float>(values[i] - others[i]);
  return load_floats(all.data());
}

HWY_INLINE Vec<float> multiply_add(Vec<float> a, Vec<float> b, Vec<float> sum) {
  return hn::MulAdd(a, b, sum);
}

// Each lane of `a` and `b` holds a pair of 16-bit integers, and gains both products.
HWY_INLINE Vec<std::int32_t> multiply_add(Vec<std::int32_t> a, Vec<std::int32_t> b, Vec<std::int32_t> sum) {
#if HWY_TARGET == HWY_SCALAR
  const auto low = [](auto pair) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
  return sum + low(a) * low(b) + hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b);
#else
  const Tag<std::int32_t> d;
  const hn::Repartition<std::int16_t, decltype(d)> halves;
  auto second = hn::Zero(d);
  const auto first =
      hn::ReorderWidenMulAccumulate(d, hn::BitCast(halves, a), hn::BitCast(halves, b), hn::Zero(d), second);
  sum = hn::Add(sum, hn::RearrangeToOddPlusEven(first, second));
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL && HWY_TARGET != HWY_EMU128
  // Left to itself, GCC 12 forms all of a tile's products before it adds any, and spills the sums.
  asm volatile("" : "+v"(sum.raw));
#endif
  return sum;
#endif
}

// AVX-512 VNNI does that in one instruction, which Highway 1.0 does not use.
#if HWY_TARGET == HWY_AVX3
inline bool has_dot_product() { return __builtin_cpu_supports("avx512vnni"); }
HWY_INLINE Vec<std::int32_t> dot_product(Vec<std::int32_t> a, Vec<std::int32_t> b, Vec<std::int32_t> sum) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#endif

}  // namespace warmgrid::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
