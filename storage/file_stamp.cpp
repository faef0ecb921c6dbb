#include "storage/file_stamp.hpp"

#include <sys/stat.h>

#include <chrono>

namespace warmgrid::storage {
namespace fs = std::filesystem;
namespace {

FileStamp stamp_of(const struct stat& status) {
  return {status.st_ino, static_cast<std::uint64_t>(status.st_size), status.st_mtim.tv_sec,
          status.st_mtim.tv_nsec};
}

}  // namespace

std::optional<FileStamp> FileStamp::of(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return std::nullopt;
  return stamp_of(status);
}

std::optional<FileStamp> FileStamp::of(const fs::path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0) return std::nullopt;
  return stamp_of(status);
}

void backdate(const fs::path& file) {
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::seconds(2), ignored);
}

}  // namespace warmgrid::storage
