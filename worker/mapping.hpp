// Part of a file, mapped read-only. It shares the page cache's memory and keeps no descriptor.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace warmgrid::worker {

class Mapping {
 public:
  // Throws if the file is missing or too short.
  Mapping(const std::string& path, std::uint64_t offset, std::uint64_t length);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  // Fills the page tables, so that tasks take no faults. Stops early once `abandon` is set.
  void prefault(const std::atomic<bool>& abandon) const;

 private:
  char* base_ = nullptr;
  std::size_t size_ = 0;
  std::string_view bytes_;
};

}  // namespace warmgrid::worker
