// Adds up the files of memfd_create that processes hold open. Unless mapped, they are in no process's size.
#pragma once

#include <sys/stat.h>

#include <set>

#include "peer/platform/kernel_files.hpp"

namespace warmgrid::peer {

class MemoryFiles {
 public:
  // `descriptors` is a folder such as /proc/PID/fd.
  void add(const std::filesystem::path& descriptors) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(descriptors, error), end;
         !error && entry != end && looks_left_ > 0; entry.increment(error), --looks_left_) {
      // The name comes first, since a look at any other file could wait for its disk.
      std::error_code closed;
      if (!std::filesystem::read_symlink(entry->path(), closed).native().starts_with("/memfd:")) continue;
      struct stat file{};
      if (::stat(entry->path().c_str(), &file) == 0 && seen_.emplace(file.st_dev, file.st_ino).second)
        bytes_ += static_cast<std::uint64_t>(file.st_blocks) * 512;
    }
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  std::set<std::pair<dev_t, ino_t>> seen_;
  std::uint64_t bytes_ = 0;
  std::size_t looks_left_ = 16'384;  // so that one worker cannot hold up the measuring of the others
};

}  // namespace warmgrid::peer
