// Telling, without reading a file, whether someone has changed it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace warmgrid::storage {

// The change time is left out, because adding a hard link moves it.
struct FileStamp {
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_seconds = 0;
  std::int64_t modified_nanoseconds = 0;

  // Empty, with errno set, if the file cannot be examined.
  static std::optional<FileStamp> of(int fd);
  static std::optional<FileStamp> of(const std::filesystem::path& file);

  bool operator==(const FileStamp&) const = default;
};

// File clocks tick coarsely. Dating a file a little back makes even an immediate change show in its stamp.
void backdate(const std::filesystem::path& file);

}  // namespace warmgrid::storage
