// Shows whether a file still begins as it did.
#pragma once

#include <fstream>

namespace warmgrid::mpi {

// Of its first so many bytes, or of all if it has fewer.
inline std::uint64_t hash_of_start(const std::string& path, std::uint64_t bytes) {
  std::ifstream file(path, std::ios::binary);
  std::uint64_t hash = 0;
  for (std::string part; bytes > 0 && file; bytes -= part.size()) {
    part.resize(std::min<std::uint64_t>(bytes, 1U << 16U));
    part.resize(file.read(part.data(), std::ssize(part)).gcount());
    hash = hash * 31 + std::hash<std::string>()(part);
  }
  return hash;
}

}  // namespace warmgrid::mpi
