// The kernel for many queries, by |x - q|^2 = |x|^2 - 2 x.q + |q|^2.
//
// Queries are transposed into panels, one query to a lane. Rows are staged a block at a time, which also
// gives their norms, so nothing is kept between tasks. A tile of rows times a panel fills the registers
// with estimates of |x|^2 - 2 x.q, and each is compared with its query's limit.
#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <vector>

#include "worker/apps/knn/pass.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/apps/knn/blocked.cpp"
#include <hwy/foreach_target.h>

#include "worker/apps/knn/distance-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warmgrid::knn::HWY_NAMESPACE {
namespace {

// A tile is 6 rows by 2 vectors of queries, or 12 rows by 1, and leaves AVX2 four registers for operands.
constexpr std::size_t tile_vectors = 12;
constexpr std::size_t block_rows = 2 * tile_vectors;
// How many rows a query may score exactly in vain before a finer screen is cheaper.
constexpr std::size_t rows_per_waste = 64;
constexpr std::size_t first_waste = 32;

// Exact. A word is a pair of 16-bit columns.
class IntegerMath {
 public:
  using Word = std::int32_t;
  using Column = std::int16_t;

  explicit IntegerMath(const IntegerPass& pass) : pass_(pass) {}

  // Writes the columns to multiply, and returns the norm.
  template <class Value>
  Word stage(const Value* HWY_RESTRICT values, Column* HWY_RESTRICT columns) const {
    Word norm = 0;
    for (std::size_t j = 0; j < pass_.width; ++j) {
      const Column value = values[j];
      columns[j] = value;
      norm += value * value;
    }
    return norm;
  }

  static Word limit(double radius, Word query_norm) {
    return std::isnan(radius) ? std::numeric_limits<Word>::max() : static_cast<Word>(radius) - query_norm;
  }

  static double distance(std::size_t /*row*/, std::size_t /*query*/, Word estimate, Word query_norm) {
    return estimate + query_norm;
  }

 private:
  const IntegerPass& pass_;
};

// One that lies among the rows.
template <class Row, class Query>
std::vector<Query> centre_of(const Pass<Row, Query>& pass) {
  std::vector<Query> centre(pass.width);
  const Row* middle = pass.row(pass.row_count / 2);
  for (std::size_t j = 0; j < pass.width; ++j) {
    const Query a = pass.row(0)[j];
    const Query b = middle[j];
    const Query c = pass.row(pass.row_count - 1)[j];
    const Query median = std::max(std::min(a, b), std::min(std::max(a, b), c));
    centre[j] = std::isfinite(median) ? median : 0;
  }
  return centre;
}

// Screens floats as 16-bit integers, of which a vector holds twice as many. Rows and queries are moved by a
// centre, scaled, clamped to a box and rounded. Clamping brings no two points farther apart, and rounding
// adds under 1.01 to each column's difference. So a row within r of a query is staged within scale r + 1.01
// sqrt(n).
class RoundedMath {
 public:
  using Word = std::int32_t;
  using Column = std::int16_t;
  static constexpr bool may_give_up = true;

  explicit RoundedMath(const Pass<float, float>& pass)
      : pass_(pass),
        centre_(centre_of(pass)),
        // So that a squared distance fits a word, and twice a column fits a column.
        edge_(std::min(16'000, static_cast<int>(std::sqrt(0x1p29 / static_cast<double>(pass.width))) - 1)) {
    constexpr std::size_t samples = 16;
    float reach = 0x1p-100F;
    for (std::size_t i = 0; i < samples; ++i) {
      const float* row = pass.row(i * pass.row_count / samples);
      for (std::size_t j = 0; j < pass.width; ++j) {
        if (const float gap = std::abs(row[j] - centre_[j]); gap < 0x1p100F) reach = std::max(reach, gap);
      }
    }
    scale_ = static_cast<float>(edge_) / (1.5F * reach);
  }

  // A NaN may become any number in the box: its distance is NaN, and no radius but NaN takes that.
  Word stage(const float* values, Column* columns) const {
    const Tag<float> d;
    const Tag<Word> words;
    const auto scale = hn::Set(d, scale_);
    const auto edge = hn::Set(d, static_cast<float>(edge_));
    auto squares = hn::Zero(words);
    const auto stage_vector = [&](const float* from, const float* centre, Column* to) HWY_ATTR {
      const auto scaled = hn::Mul(differences(from, centre), scale);
      const auto boxed = hn::IfThenElse(hn::Lt(scaled, edge), hn::Max(scaled, hn::Neg(edge)), edge);
      const auto whole = hn::NearestInt(boxed);
      const hn::Rebind<Column, Tag<Word>> halves;
      hn::StoreU(hn::DemoteTo(halves, whole), halves, to);
      squares = hn::Add(squares, hn::Mul(whole, whole));
    };
    const std::size_t width = pass_.width;
    const float* centre = centre_.data();
    std::size_t j = 0;
    for (; j + lanes <= width; j += lanes) stage_vector(values + j, centre + j, columns + j);
    if (j < width) {
      std::array<std::array<float, lanes>, 2> rest{};
      std::array<Column, lanes> staged;
      std::copy(values + j, values + width, rest[0].begin());
      std::copy(centre + j, centre + width, rest[1].begin());
      stage_vector(rest[0].data(), rest[1].data(), staged.data());
      std::copy_n(staged.begin(), width - j, columns + j);
    }
    return hn::GetLane(hn::SumOfLanes(words, squares));
  }

  Word limit(double radius, Word query_norm) const {
    const double reach = scale_ * std::sqrt(radius * (1 + slack(pass_.width))) +
                         1.01 * std::sqrt(static_cast<double>(pass_.width));
    return reach * reach < 0x1p31 - 2 ? static_cast<Word>(reach * reach) + 1 - query_norm
                                      : std::numeric_limits<Word>::max();
  }

  double distance(std::size_t row, std::size_t query, Word /*estimate*/, Word /*query_norm*/) const {
    return exact_distance(pass_.row(row), pass_.query(query), pass_.width);
  }

 private:
  const Pass<float, float>& pass_;
  std::vector<float> centre_;
  int edge_;
  float scale_ = 1;
};

// Estimates, whose error grows with the norms. So rows and queries are first moved by a centre that lies
// among the rows: any centre gives the right answer, and a good one leaves few rows to score exactly.
//
// With x and q as staged, M = |x|^2 + |q|^2, n columns and u = 2^-24, moving them changes a distance by
// at most 4uM, the norms err by nuM and the sum of products by 2(n + 1)uM. Each norm is lowered by its
// share of slack(n) M, so an estimate plus its query's norm never exceeds the true distance.
template <class Row, class Query>
class FloatMath {
 public:
  using Word = float;
  using Column = float;

  explicit FloatMath(const Pass<Row, Query>& pass)
      : pass_(pass), shrink_(static_cast<float>(1 - slack(pass.width))), centre_(centre_of(pass)) {}

  // A norm so large that a sum could overflow is given as NaN, which no limit excludes.
  template <class Value>
  Word stage(const Value* values, Column* columns) const {
    const Tag<float> d;
    const std::size_t width = pass_.width;
    const Query* centre = centre_.data();
    auto squares = hn::Zero(d);
    std::size_t j = 0;
    for (; j + lanes <= width; j += lanes) {
      const auto moved = differences(values + j, centre + j);
      hn::StoreU(moved, d, columns + j);
      squares = hn::MulAdd(moved, moved, squares);
    }
    float norm = hn::GetLane(hn::SumOfLanes(d, squares));
    for (; j < width; ++j) {
      columns[j] = values[j] - centre[j];
      norm += columns[j] * columns[j];
    }
    return norm < 0x1p120F ? norm * shrink_ : std::numeric_limits<float>::quiet_NaN();
  }

  Word limit(double radius, Word query_norm) const { return estimate_limit(radius, query_norm, pass_.width); }

  double distance(std::size_t row, std::size_t query, Word /*estimate*/, Word /*query_norm*/) const {
    return exact_distance(pass_.row(row), pass_.query(query), pass_.width);
  }

 private:
  const Pass<Row, Query>& pass_;
  float shrink_;
  std::vector<Query> centre_;
};

template <class Math, class Row, class Query>
class BlockedScan {
  using Word = typename Math::Word;
  using Column = typename Math::Column;
  static constexpr std::size_t word_columns = sizeof(Word) == sizeof(Column) ? 1 : 2;

 public:
  explicit BlockedScan(const Pass<Row, Query>& pass)
      : pass_(pass),
        math_(pass),
        words_(hwy::DivCeil(pass.width, word_columns)),
        slots_(hwy::RoundUpTo(pass.nearest.size(), lanes)),
        // An odd number of cache lines spreads a tile's rows over the cache's sets.
        stride_((hwy::DivCeil(words_ * sizeof(Word), cache_line) | 1) * cache_line / sizeof(Column)),
        staged_(block_rows * stride_),
        panels_(slots_ * words_),
        query_norms_(slots_),
        limits_(slots_, std::numeric_limits<Word>::lowest()) {
    for (std::size_t query = 0; query < pass.nearest.size(); ++query) pack(query);
  }

  // Returns how many rows it has dealt with. If the screen may be too coarse for them, it stops once that
  // shows.
  std::size_t run() {
    const std::size_t tiles = block_rows / tile_vectors * (slots_ / lanes);
    prefetch_step_ = hwy::DivCeil(block_rows * pass_.width * sizeof(Row), tiles);
    for (std::size_t block = 0; block < pass_.row_count && !pass_.cancelled(); block += block_rows) {
      if (requires { Math::may_give_up; } &&
          wasted_ > (block / rows_per_waste + first_waste) * pass_.nearest.size())
        return block;
      const std::size_t rows = std::min(block_rows, pass_.row_count - block);
      for (std::size_t i = 0; i < rows; ++i) {
        row_norms_[i] = math_.stage(pass_.row(block + i), staged_.data() + i * stride_);
      }
      prefetched_ = (block + rows) * pass_.width * sizeof(Row);
      std::size_t query = 0;
      for (; query + 2 * lanes <= slots_; query += 2 * lanes) {
        for (std::size_t i = 0; i < rows; i += tile_vectors / 2) tile<2>(block, i, query);
      }
      if (query == slots_) continue;
      for (std::size_t i = 0; i < rows; i += tile_vectors) tile<1>(block, i, query);
    }
    return pass_.row_count;
  }

 private:
  // Zeroed, and starting on a cache line.
  template <class T>
  class Buffer {
   public:
    explicit Buffer(std::size_t size) : storage_(size + cache_line / sizeof(T)) {}
    T* data() {
      const std::size_t past = reinterpret_cast<std::uintptr_t>(storage_.data()) % cache_line;
      const std::size_t skipped = (cache_line - past) / sizeof(T);
      return storage_.data() + skipped;
    }

   private:
    std::vector<T> storage_;
  };

  void pack(std::size_t query) {
    Column* columns = staged_.data();
    query_norms_[query] = math_.stage(pass_.query(query), columns);
    limits_[query] = math_.limit(pass_.nearest[query].radius(), query_norms_[query]);
    for (std::size_t j = 0; j < pass_.width; ++j) columns[j] *= -2;

    const std::size_t lane = query % (2 * lanes);
    const std::size_t panel_lanes = std::min(2 * lanes, slots_ - (query - lane));
    Word* to = panels_.data() + (query - lane) * words_ + lane;
    for (std::size_t word = 0, words = words_; word < words; ++word) {
      std::memcpy(to + word * panel_lanes, columns + word * word_columns, sizeof(Word));
    }
  }

  // Each tile fetches its share of the next block, so that staging never waits for memory.
  HWY_INLINE void prefetch() {
    const std::size_t end =
        std::min(prefetched_ + prefetch_step_, pass_.row_count * pass_.width * sizeof(Row));
    const char* bytes = reinterpret_cast<const char*>(pass_.rows);
    for (; prefetched_ < end; prefetched_ += cache_line) __builtin_prefetch(bytes + prefetched_);
  }

  template <std::size_t Vectors>
  void tile(std::size_t block, std::size_t first, std::size_t first_query) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (word_columns == 2) {
      if (has_dot_product()) return tile_by<Vectors, dot_product>(block, first, first_query);
    }
#endif
    tile_by<Vectors, multiply_add>(block, first, first_query);
  }

  template <std::size_t Vectors, Vec<Word> (*accumulate)(Vec<Word>, Vec<Word>, Vec<Word>)>
  HWY_NOINLINE void tile_by(std::size_t block, std::size_t first, std::size_t first_query) {
    prefetch();
    const Tag<Word> d;
    const Column* columns = staged_.data() + first * stride_;
    const Word* panel = panels_.data() + first_query * words_;
    const Word* const end = panel + words_ * Vectors * lanes;
    const std::size_t stride = stride_;

    Vec<Word> sums[tile_vectors];
    for (std::size_t i = 0; i < tile_vectors; ++i) sums[i] = hn::Set(d, row_norms_[first + i / Vectors]);
    do {
      for (std::size_t i = 0; i < tile_vectors; ++i) {
        Word word;
        std::memcpy(&word, columns + i / Vectors * stride, sizeof word);
        sums[i] = accumulate(hn::Set(d, word), hn::Load(d, panel + i % Vectors * lanes), sums[i]);
      }
      columns += word_columns;
      panel += Vectors * lanes;
    } while (panel != end);

    // Bit i * lanes + lane says that this lane of sums[i] is within its limit.
    std::array<std::uint64_t, (tile_vectors * lanes + 63) / 64> near{};
    alignas(cache_line) std::array<Word, tile_vectors * lanes> estimates;
    for (std::size_t i = 0; i < tile_vectors; ++i) {
      const auto limit = hn::LoadU(d, &limits_[first_query + i % Vectors * lanes]);
      std::array<std::uint8_t, 8> bits{};
      hn::StoreMaskBits(d, hn::Not(hn::Gt(sums[i], limit)), bits.data());
      near[i * lanes / 64] |= (bits[0] | std::uint64_t{bits[1]} << 8) << (i * lanes % 64);
      hn::Store(sums[i], d, &estimates[i * lanes]);
    }
    for (std::size_t i = 0; i < near.size(); ++i) {
      for (std::uint64_t bits = near[i]; bits != 0; bits &= bits - 1) {
        const std::size_t at = 64 * i + std::countr_zero(bits);
        consider(block + first + at / (Vectors * lanes), first_query + at % (Vectors * lanes), estimates[at]);
      }
    }
  }

  HWY_NOINLINE void consider(std::size_t row, std::size_t query, Word estimate) {
    // A tile may reach past the last row or query, and an earlier row of it may have lowered the limit.
    if (row >= pass_.row_count || query >= pass_.nearest.size() || estimate > limits_[query]) return;
    Nearest& nearest = pass_.nearest[query];
    if (nearest.offer({math_.distance(row, query, estimate, query_norms_[query]), pass_.first_row + row})) {
      limits_[query] = math_.limit(nearest.radius(), query_norms_[query]);
    } else {
      ++wasted_;
    }
  }

  const Pass<Row, Query>& pass_;
  Math math_;
  std::size_t words_;   // in a row or query
  std::size_t slots_;   // the queries, padded to whole vectors
  std::size_t stride_;  // columns from one staged row to the next; those past the width stay 0
  Buffer<Column> staged_;
  Buffer<Word> panels_;
  std::array<Word, block_rows> row_norms_{};
  std::vector<Word> query_norms_;
  std::vector<Word> limits_;
  std::size_t prefetched_ = 0;  // bytes into the shard
  std::size_t prefetch_step_ = 0;
  std::size_t wasted_ = 0;  // rows that were scored exactly, and not kept
};

void scan(const IntegerPass& pass) { BlockedScan<IntegerMath, std::uint8_t, std::int16_t>(pass).run(); }

template <class Row, class Query>
void scan(const Pass<Row, Query>& pass) {
  BlockedScan<FloatMath<Row, Query>, Row, Query>(pass).run();
}

void scan(Pass<float, float> pass) {
  const std::size_t done = BlockedScan<RoundedMath, float, float>(pass).run();
  pass.rows = pass.row(done);
  pass.first_row += done;
  pass.row_count -= done;
  if (pass.row_count > 0) BlockedScan<FloatMath<float, float>, float, float>(pass).run();
}

}  // namespace

void blocked(const AnyPass& any) {
  std::visit([](const auto& pass) { scan(pass); }, any);
}

}  // namespace warmgrid::knn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warmgrid::knn {

HWY_EXPORT(blocked);

void scan_blocked(const AnyPass& pass) { HWY_DYNAMIC_DISPATCH(blocked)(pass); }

}  // namespace warmgrid::knn
#endif
