#include "jobs/mpi/preload/file_uses.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "jobs/mpi/preload/process.hpp"
#include "jobs/mpi/preload/randomness.hpp"

namespace warmgrid::mpi {
namespace {

constexpr std::size_t most_probes = 64;

int flags_of(std::string_view mode) {
  const int access = mode.find('+') != std::string_view::npos ? O_RDWR : mode.starts_with('r') ? O_RDONLY : O_WRONLY;
  return access | (mode.starts_with('w') ? O_TRUNC : 0) | (mode.starts_with('a') ? O_APPEND : 0);
}

int opened(int fd, const char* path, int flags) {
  const int error = errno;
  if (path == nullptr || this_thread().is_inside || (fd < 0 && error != ENOENT)) return fd;
  note_descriptor(fd, path);
  inside<8 << 10>([&] { return note_file_use(path, fd < 0 ? O_RDONLY : flags), true; });
  errno = error;
  return fd;
}

FILE* opened(FILE* file, const char* path, const char* mode) {
  opened(file != nullptr ? ::fileno_unlocked(file) : -1, path, flags_of(mode));
  return file;
}

}  // namespace

void note_file_use(const char* path, int flags) {
  SharedState* const state = shared_state();
  const std::uint64_t now = state != nullptr ? state->time.load() : 0;
  if (now == 0 || (flags & O_DIRECTORY) != 0) return;
  const std::string_view folder = state->job_folder.data();
  std::array<char, PATH_MAX> here;
  if (path[0] == '/' ? !std::string_view(path).starts_with(folder) : ::getcwd(here.data(), here.size()) == nullptr) return;
  const std::string whole = (path[0] == '/' ? path : std::filesystem::path(here.data()) / path).lexically_normal();
  if (!whole.starts_with(folder) || whole[folder.size()] != '/') return;
  const std::string_view relative = std::string_view(whole).substr(folder.size() + 1);
  const std::uint64_t hash = hash_of_text(relative) | 1U;
  for (std::size_t probe = 0; probe < most_probes; ++probe) {
    FileUse& use = state->file_uses[(hash / 2 + probe) % state->file_uses.size()];
    if (std::uint64_t found = 0; !std::atomic_ref(use.hash).compare_exchange_strong(found, hash) && found != hash) continue;
    relative.copy(use.path.data(), use.path.size() - 1);
    const bool writes = (flags & O_ACCMODE) != O_RDONLY;
    if (writes) use.last_write = now;
    if (writes && (flags & (O_APPEND | O_TRUNC)) != O_APPEND) use.is_rewritten = 1;
    if ((flags & O_ACCMODE) != O_WRONLY && (flags & O_TRUNC) == 0) use.last_read = now;
    return;
  }
}

INTERPOSE(int, open, const char* path, int flags, mode_t mode) { return opened(NEXT(open)(path, flags, mode), path, flags); }
INTERPOSE(int, open64, const char* path, int flags, mode_t mode) { return interposed_open(path, flags, mode); }
INTERPOSE(int, __open_2, const char* path, int flags) { return interposed_open(path, flags, 0); }
INTERPOSE(int, __open64_2, const char* path, int flags) { return interposed_open(path, flags, 0); }
INTERPOSE(int, creat, const char* path, mode_t mode) { return interposed_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode); }
INTERPOSE(int, creat64, const char* path, mode_t mode) { return interposed_creat(path, mode); }

INTERPOSE(int, openat, int folder, const char* path, int flags, mode_t mode) {
  const int fd = NEXT(openat)(folder, path, flags, mode);
  return folder == AT_FDCWD || (path != nullptr && path[0] == '/') ? opened(fd, path, flags) : fd;
}
INTERPOSE(int, openat64, int folder, const char* path, int flags, mode_t mode) { return interposed_openat(folder, path, flags, mode); }

INTERPOSE(FILE*, fopen, const char* path, const char* mode) { return opened(NEXT(fopen)(path, mode), path, mode); }
INTERPOSE(FILE*, fopen64, const char* path, const char* mode) { return interposed_fopen(path, mode); }
INTERPOSE(FILE*, freopen, const char* path, const char* mode, FILE* file) { return opened(NEXT(freopen)(path, mode, file), path, mode); }
INTERPOSE(FILE*, freopen64, const char* path, const char* mode, FILE* file) { return interposed_freopen(path, mode, file); }

INTERPOSE(int, rename, const char* from, const char* to) {
  const int result = NEXT(rename)(from, to);
  if (result == 0 && !this_thread().is_inside) inside<8 << 10>([&] { return note_file_use(to, O_WRONLY | O_TRUNC), true; });
  return result;
}

}  // namespace warmgrid::mpi
