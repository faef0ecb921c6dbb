// Memory for large values. Taken from the kernel a small page at a time, it costs several times as much as
// filling it.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace warmgrid::detail {

// For memory that is about to be filled.
inline void prefer_huge_pages(const void* start, std::size_t bytes) {
  constexpr std::uintptr_t huge_page = 2 << 20;
  if (bytes < 2 * huge_page) return;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(start) % huge_page;
  ::madvise(const_cast<char*>(static_cast<const char*>(start)) + lead, (bytes - lead) / huge_page * huge_page,
            MADV_HUGEPAGE);
}

template <class Container>
void reserve_large(Container& container, std::size_t items) {
  if (items <= container.capacity()) return;
  container.reserve(items);
  prefer_huge_pages(container.data(), items * sizeof(typename Container::value_type));
}

}  // namespace warmgrid::detail
