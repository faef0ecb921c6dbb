// Unlike the time of modification, this one moves when another file is renamed or copied into a file's place.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

namespace warmgrid {

// In nanoseconds of Unix time, or 0 if there is no such file.
inline std::int64_t changed_at(const std::string& path) {
  struct stat facts{};
  return ::lstat(path.c_str(), &facts) == 0 ? facts.st_ctim.tv_sec * 1'000'000'000 + facts.st_ctim.tv_nsec
                                            : 0;
}

}  // namespace warmgrid
