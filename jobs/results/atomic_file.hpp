// Writes a job's file into the user's folder, whole or not at all, and never through a link.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "jobs/submit/job_upload.hpp"

namespace warmgrid::batch {

inline struct stat facts_of(const Fd& file) {
  struct stat facts{};
  ::fstat(file.get(), &facts);
  return facts;
}

inline void read_content(client::Session& session, const pb::Tree::File& file,
                         const std::function<void(std::string_view)>& take) {
  unpack_file(file, [&](const BlobRef& blob) { return jobs::download(session, blob); }, take);
}

// Makes the folders on the way. Empty if one of them is a link or a file.
inline Fd open_parent(const std::string& folder, const std::filesystem::path& relative) {
  Fd at = open_file(folder, O_PATH | O_DIRECTORY);
  for (const std::filesystem::path& step : relative.parent_path()) {
    if (::mkdirat(at.get(), step.c_str(), 0777) != 0 && errno != EEXIST)
      fail_errno("cannot make {} in {}", printable(step.string()), printable(folder));
    at = Fd(::openat(at.get(), step.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!at) break;
  }
  return at;
}

// A file that is written beside its place, and vanishes unless it is moved there.
class AtomicFile {
 public:
  // `path` is for messages.
  AtomicFile(const Fd& folder, const std::string& path, mode_t mode, const std::function<void(int fd)>& fill)
      : folder_(folder.get()),
        name_(fmt::format(".warmgrid-{}", to_hex(random_bytes<Nonce>().str()))),
        file_(::openat(folder_, name_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode)) {
    if (!file_) fail_errno("cannot write {}", printable(path));
    try {
      fill(file_.get());
    } catch (const std::exception&) {
      ::unlinkat(folder_, name_.c_str(), 0);
      throw;
    }
  }
  AtomicFile(client::Session& session, const Fd& folder, const pb::Tree::File& file, mode_t mode)
      : AtomicFile(folder, file.path(), mode, [&](int fd) {
          read_content(session, file,
                       [&](std::string_view bytes) { write_all(fd, bytes, printable(file.path())); });
        }) {}
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() { ::unlinkat(folder_, name_.c_str(), 0); }

  [[nodiscard]] bool equals(const std::string& name) const {
    const Fd other = open_beneath(folder_, name, O_RDONLY);
    if (!other || facts_of(other).st_size != facts_of(file_).st_size) return false;
    std::string ours(64 * KiB, '\0');
    std::string theirs = ours;
    for (off_t at = 0;; at += std::ssize(ours)) {
      const ssize_t size = ::pread(file_.get(), ours.data(), ours.size(), at);
      if (::pread(other.get(), theirs.data(), theirs.size(), at) != size || ours != theirs) return false;
      if (size <= 0) return size == 0;
    }
  }

  // Empty if there is nothing of that name.
  [[nodiscard]] std::optional<struct stat> rival(const std::string& name) const {
    struct stat facts{};
    return ::fstatat(folder_, name.c_str(), &facts, AT_SYMLINK_NOFOLLOW) == 0 ? std::optional(facts)
                                                                              : std::nullopt;
  }

  void move_to(const std::string& name) {
    if (const auto old = rival(name))
      ::fchmod(file_.get(),
               (old->st_mode & 0666U) | (facts_of(file_).st_mode & (old->st_mode >> 2U) & 0111U));
    if (::renameat(folder_, name_.c_str(), folder_, name.c_str()) != 0)
      fail_errno("cannot write {}", printable(name));
  }

  // Under a name that is free, or that has this content already.
  std::string move_beside(const std::string& name, const std::string& owner) {
    const std::string stem = fmt::format("{}.{}", name.substr(0, 220), owner);
    std::string other = stem;
    for (int copy = 2; rival(other) && !equals(other); ++copy) other = fmt::format("{}-{}", stem, copy);
    move_to(other);
    return other;
  }

 private:
  int folder_;
  std::string name_;
  Fd file_;
};

}  // namespace warmgrid::batch
