#include "jobs/mpi/rank/buffer.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <climits>
#include <cstring>
#include <vector>

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

int combiner_of(MPI_Datatype type) {
  int combiner = 0;
#if MPI_VERSION >= 4
  // Only this form takes a type with large counts, and an older MPICH lacks it.
  static const bool has_large_counts = find_real_symbol("PMPI_Type_get_envelope_c") != nullptr;
  if (MPI_Count count = 0; has_large_counts)
    return check(REAL(Type_get_envelope_c)(type, &count, &count, &count, &count, &combiner)), combiner;
#endif
  int unused = 0;
  check(REAL(Type_get_envelope)(type, &unused, &unused, &unused, &combiner));
  return combiner;
}

}  // namespace

Buffer::Buffer(const void* at, std::int64_t count, MPI_Datatype type)
    : at_(static_cast<char*>(const_cast<void*>(at))), count_(count), type_(type) {
  require(count >= 0, MPI_ERR_COUNT, "a count is negative");
  if (count == 0 && type == MPI_DATATYPE_NULL) return;
  require(type != MPI_DATATYPE_NULL, MPI_ERR_TYPE, "the datatype is null");
  MPI_Count lower = 0;
  check(REAL(Type_size_x)(type, &item_bytes_));
  check(REAL(Type_get_extent_x)(type, &lower, &extent_));
  named_ = combiner_of(type) == MPI_COMBINER_NAMED;
  if (!named_) held_type_ = held_types().hold(type);
  require(at != MPI_IN_PLACE, MPI_ERR_BUFFER, "MPI_IN_PLACE is not allowed here");
  require(at != nullptr || !named_ || count == 0, MPI_ERR_BUFFER, "a buffer is null");
  require(item_bytes_ <= INT_MAX, MPI_ERR_TYPE, "one item of a datatype has 2 GiB or more");
}

Buffer Buffer::part(std::int64_t first, std::int64_t count) const {
  require(count >= 0, MPI_ERR_COUNT, "a count is negative");
  Buffer other = *this;
  other.at_ += first * extent_;
  other.count_ = count;
  return other;
}

Buffer Buffer::spare() const {
  if (count_ == 0) return *this;
  MPI_Count lower = 0;
  MPI_Count span = 0;
  check(REAL(Type_get_true_extent_x)(type_, &lower, &span));
  const MPI_Count reach = (count_ - 1) * extent_;
  const auto memory = std::make_shared<std::vector<char>>(std::max(span, extent_) + std::abs(reach));
  Buffer other = *this;
  other.at_ = memory->data() - lower - std::min<MPI_Count>(reach, 0);
  other.memory_ = memory;
  return other;
}

// MPICH will not pack from MPI_BOTTOM, so such a type's addresses are made relative to some other.
template <class Use>
void Buffer::with_address(Use use) const {
  if (at_ != MPI_BOTTOM) return check(use(at_, static_cast<int>(count_), type_));
  static char origin = 0;
  const int count = static_cast<int>(count_);
  const MPI_Aint shift = -reinterpret_cast<MPI_Aint>(&origin);
  MPI_Datatype shifted = MPI_DATATYPE_NULL;
  check(REAL(Type_create_hindexed)(1, &count, &shift, type_, &shifted));
  REAL(Type_commit)(&shifted);
  const int code = use(&origin, 1, shifted);
  REAL(Type_free)(&shifted);
  check(code);
}

std::int64_t Buffer::items_a_call() const { return INT_MAX / item_bytes_; }

// An x87 number fills 10 of its 16 bytes, and the rest would differ in a rerun.
std::string_view Buffer::pack(std::string& storage) const {
  constexpr std::size_t used = 10;
  static const std::array padded{MPI_LONG_DOUBLE, MPI_LONG_DOUBLE_INT, MPI_C_LONG_DOUBLE_COMPLEX,
                                 MPI_CXX_LONG_DOUBLE_COMPLEX};
  const std::string_view bytes = pack_as_it_is(storage);
  if (LDBL_MANT_DIG != 64 || item_bytes_ < 16 || std::ranges::count(padded, type_) == 0) return bytes;
  storage = std::string(bytes);
  const std::size_t step = type_ == MPI_LONG_DOUBLE_INT ? item_bytes_ : sizeof(long double);
  for (std::size_t at = 0; at < storage.size(); at += step)
    std::memset(&storage[at + used], 0, sizeof(long double) - used);
  return storage;
}

std::string_view Buffer::pack_as_it_is(std::string& storage) const {
  if (is_dense() || bytes() == 0) return {at_, bytes()};
  storage.resize(bytes());
  for (std::int64_t first = 0; first < count_; first += items_a_call()) {
    const Buffer piece = part(first, std::min(items_a_call(), count_ - first));
    int position = 0;
    piece.with_address([&](char* at, int count, MPI_Datatype type) {
      return REAL(Pack)(at, count, type, storage.data() + first * item_bytes_,
                        static_cast<int>(piece.bytes()), &position, MPI_COMM_SELF);
    });
  }
  return storage;
}

void Buffer::unpack(std::string_view bytes) const {
  if (bytes.empty()) return;
  if (is_dense()) return void(std::memmove(at_, bytes.data(), bytes.size()));
  const std::int64_t whole = std::ssize(bytes) / item_bytes_;
  for (std::int64_t first = 0; first < whole; first += items_a_call()) {
    const Buffer piece = part(first, std::min(items_a_call(), whole - first));
    int position = 0;
    piece.with_address([&](char* at, int count, MPI_Datatype type) {
      return REAL(Unpack)(bytes.data() + first * item_bytes_, static_cast<int>(piece.bytes()), &position, at,
                          count, type, MPI_COMM_SELF);
    });
  }
  bytes.remove_prefix(whole * item_bytes_);
  if (bytes.empty()) return;
  // The real library unpacks only whole items, so the last is completed with what is there now.
  std::string last;
  static_cast<void>(part(whole, 1).pack(last));
  part(whole, 1).unpack(last.replace(0, bytes.size(), bytes));
}

void Buffer::copy_to(const Buffer& other) const {
  require(bytes() <= other.bytes(), MPI_ERR_TRUNCATE, "a message is longer than its buffer");
  std::string storage;
  other.unpack(pack(storage));
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
