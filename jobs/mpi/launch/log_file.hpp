// A part of a resilient job's log. It does not outlive the job, so nothing is synced.
#pragma once

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <system_error>

#include "jobs/mpi/core/endpoint/log.hpp"

namespace warmgrid::mpi {

// Moves a descriptor out of the way of the program's, whose numbers must not depend on timing.
inline int lifted(int fd) {
  constexpr int lowest = 710;
  const int copy = fd < 0 ? fd : ::fcntl(fd, F_DUPFD_CLOEXEC, lowest);
  return copy < 0 ? fd : (::close(fd), copy);
}

// Its methods throw a std::system_error.
class LogFile : public LogStorage {
 public:
  enum class Name { none, kept };  // a peer counts the files that have one
  LogFile(std::string folder, Name name) : folder_(std::move(folder)) {
    std::string path = folder_ + "/log-XXXXXX";
    file_ = lifted(::mkostemp(path.data(), O_CLOEXEC));
    require(file_ >= 0);
    if (name == Name::none) ::unlink(path.c_str());
  }
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  ~LogFile() override { ::close(file_); }

  // It takes at most IOV_MAX parts. A short write means a full disk.
  void append(std::span<const std::string_view> parts) override {
    std::vector<iovec> vectors;
    std::size_t size = 0;
    for (const std::string_view part : parts)
      size += vectors.emplace_back(iovec{const_cast<char*>(part.data()), part.size()}).iov_len;
    errno = ENOSPC;
    require(::writev(file_, vectors.data(), static_cast<int>(vectors.size())) == static_cast<ssize_t>(size));
  }
  void read(std::uint64_t at, std::span<char> into) const override {
    require(::pread(file_, into.data(), into.size(), static_cast<off_t>(at)) == std::ssize(into));
  }
  void discard_before(std::uint64_t at) override {
    ::fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(at));
  }

 private:
  void require(bool holds) const {
    if (!holds)
      throw std::system_error(errno, std::generic_category(), "cannot keep the job's log in " + folder_);
  }

  std::string folder_;
  int file_ = -1;
};

}  // namespace warmgrid::mpi
