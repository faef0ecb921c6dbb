#include "worker/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <stdexcept>

#include "worker/descriptor.hpp"

namespace warmgrid::worker {
namespace {

constexpr std::size_t huge_page = 2 << 20;
alignas(256) constexpr char no_bytes[1] = {};

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
std::uint64_t round_down(std::uint64_t value, std::uint64_t unit) { return value - value % unit; }
std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) { return round_down(value + unit - 1, unit); }

// The kernel can use a huge page only where the address and the file offset are both multiples of its size.
void* map_for_huge_pages(int fd, std::uint64_t start, std::size_t size) {
  void* const area = mmap(nullptr, size + huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) return area;
  const auto address = reinterpret_cast<std::uintptr_t>(area);
  const std::size_t lead = round_up(address, huge_page) - address;
  char* const base = static_cast<char*>(area) + lead;
  if (mmap(base, size, PROT_READ, MAP_SHARED | MAP_FIXED, fd, static_cast<off_t>(start)) == MAP_FAILED) {
    munmap(area, size + huge_page);
    return MAP_FAILED;
  }
  if (lead > 0) munmap(area, lead);
  munmap(base + size, huge_page - lead);
  madvise(base, size, MADV_HUGEPAGE);
  return base;
}

}  // namespace

Mapping::Mapping(const std::string& path, std::uint64_t offset, std::uint64_t length) : bytes_(no_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) throw_errno("cannot open " + path);
  const auto file_size = static_cast<std::uint64_t>(status.st_size);
  if (offset > file_size || length > file_size - offset) {
    throw std::runtime_error(path + " has " + std::to_string(file_size) + " bytes, too few for its shard");
  }
  if (length == 0) return;

  const bool huge = length >= huge_page;
  const std::uint64_t start = round_down(offset, huge ? huge_page : page_size());
  size_ = round_up(offset + length - start, page_size());
  void* const base = huge
                         ? map_for_huge_pages(file.get(), start, size_)
                         : mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.get(), static_cast<off_t>(start));
  if (base == MAP_FAILED) throw_errno("cannot map " + path);
  base_ = static_cast<char*>(base);
  bytes_ = {base_ + (offset - start), length};
}

Mapping::~Mapping() {
  if (base_ != nullptr) munmap(base_, size_);
}

// In steps, since the kernel keeps other threads from mapping memory during each one.
void Mapping::prefault(const std::atomic<bool>& abandon) const {
  if (base_ == nullptr) return;
  const std::size_t page = page_size();
  for (std::size_t at = round_down(bytes_.data() - base_, page); at < size_ && !abandon; at += huge_page) {
    const std::size_t step = std::min(huge_page, size_ - at);
    if (madvise(base_ + at, step, MADV_POPULATE_READ) == 0) continue;
    if (errno != EINVAL) return;
    // Linux before 5.14 has no such advice.
    for (std::size_t i = 0; i < step; i += page) *static_cast<const volatile char*>(base_ + at + i);
  }
}

}  // namespace warmgrid::worker
