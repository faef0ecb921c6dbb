// Asking and steering the kernel's page cache about a file, without keeping it mapped.
#pragma once

#include <cstdint>
#include <optional>

namespace warmgrid::storage::page_cache {

// Whether the whole range is in RAM. Empty if the kernel will not say.
std::optional<bool> holds(int fd, std::uint64_t offset, std::uint64_t size);
// Reads the file's first `size` bytes in as huge folios, which workers map and scan fastest. Only advice.
void fill(int fd, std::uint64_t size);
// Gives up the file's clean pages that nobody has mapped.
void drop(int fd);

}  // namespace warmgrid::storage::page_cache
