// A program's buffer of typed items, and the packed bytes that stand for it in a message.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "jobs/mpi/rank/handles.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

class Buffer {
 public:
  Buffer(const void* at, std::int64_t count, MPI_Datatype type);
  template <class Item>
  static Buffer of(const Item* items, std::size_t count) {
    return {items, static_cast<std::int64_t>(count * sizeof(Item)), MPI_BYTE};
  }

  // Of the same type, from item `first` on.
  [[nodiscard]] Buffer part(std::int64_t first, std::int64_t count) const;
  // Of the same shape, in memory of its own.
  [[nodiscard]] Buffer spare() const;

  [[nodiscard]] char* at() const { return at_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] MPI_Datatype type() const { return type_; }
  [[nodiscard]] std::uint64_t bytes() const { return count_ * item_bytes_; }
  [[nodiscard]] bool is_named() const { return named_; }
  // Whether it lies in memory just as in a message.
  [[nodiscard]] bool is_dense() const { return named_ && extent_ == item_bytes_; }

  // The result may lie in `storage`.
  [[nodiscard]] std::string_view pack(std::string& storage) const;
  // Fewer bytes than it holds fill its start.
  void unpack(std::string_view bytes) const;
  void copy_to(const Buffer& other) const;

 private:
  template <class Use>
  void with_address(Use use) const;
  [[nodiscard]] std::int64_t items_a_call() const;
  [[nodiscard]] std::string_view pack_as_it_is(std::string& storage) const;

  char* at_;
  std::int64_t count_;
  MPI_Datatype type_;
  MPI_Count item_bytes_ = 0;
  MPI_Count extent_ = 0;
  bool named_ = true;
  std::shared_ptr<void> held_type_;
  std::shared_ptr<void> memory_;
};

}  // namespace warmgrid::mpi::WARMGRID_MPI
