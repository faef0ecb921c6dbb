// The C library's calls by which a program uses files.
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "jobs/mpi/preload/file_uses.hpp"
#include "jobs/mpi/preload/process.hpp"
#include "jobs/mpi/preload/randomness.hpp"

namespace warmgrid::mpi {
namespace {

constinit thread_local std::uint64_t last_examined = 0;  // the hash of its path

template <class Note>
void watch(const char* path, Note note) {
  if (path == nullptr || this_thread().is_inside) return;
  const int error = errno;
  inside<12 << 10>([&] { return note(path), true; });
  errno = error;
}

// The path by which we could open it. That lasts until the thread's next call.
const char* from_here(int folder, const char* path) {
  if (folder == AT_FDCWD || path == nullptr || path[0] == '/') return path;
  static constinit thread_local std::array<char, PATH_MAX> whole{};
  const char* found = nullptr;
  watch(path, [&](const char* name) {
    std::error_code error;
    const std::string text =
        std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(folder), error) / name;
    if (error || text.size() >= whole.size()) return;
    whole.at(text.copy(whole.data(), text.size())) = '\0';
    found = whole.data();
  });
  return found;
}

int flags_of(std::string_view mode) {
  const int access = mode.find('+') != std::string_view::npos ? O_RDWR
                     : mode.starts_with('r')                  ? O_RDONLY
                                                              : O_WRONLY;
  return access | (mode.starts_with('w') ? O_CREAT | O_TRUNC : 0) |
         (mode.starts_with('a') ? O_CREAT | O_APPEND : 0);
}

int descriptor_of(int fd) { return fd; }
int descriptor_of(FILE* file) { return file != nullptr ? ::fileno_unlocked(file) : -1; }

template <class Open>
auto watch_opening(const char* path, int flags, Open open) {
  watch(path, [&](const char* name) {
    if ((flags & O_CREAT) != 0) make_folders_for(name);
    note_opening(name, flags);
  });
  const auto file = open();
  if (descriptor_of(file) >= 0 && path != nullptr && !this_thread().is_inside)
    note_descriptor(descriptor_of(file), path);
  return file;
}

int examined(int result, const char* path) {
  watch(path, [](const char* name) { last_examined = hash_of_text(name), note_look(name); });
  return result;
}

int removed(int result, const char* path) {
  if (result == 0) watch(path, note_removal);
  return result;
}

template <class Result>
Result after_child(Result result) {
  watch("", [](const char*) { note_end_of_child(); });
  return result;
}

}  // namespace

INTERPOSE(int, open, const char* path, int flags, mode_t mode) {
  return watch_opening(path, flags, [&] { return NEXT(open)(path, flags, mode); });
}
INTERPOSE(int, open64, const char* path, int flags, mode_t mode) {
  return interposed_open(path, flags, mode);
}
INTERPOSE(int, __open_2, const char* path, int flags) { return interposed_open(path, flags, 0); }
INTERPOSE(int, __open64_2, const char* path, int flags) { return interposed_open(path, flags, 0); }
INTERPOSE(int, creat, const char* path, mode_t mode) {
  return interposed_open(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
INTERPOSE(int, creat64, const char* path, mode_t mode) { return interposed_creat(path, mode); }

INTERPOSE(int, openat, int folder, const char* path, int flags, mode_t mode) {
  return watch_opening(from_here(folder, path), flags,
                       [&] { return NEXT(openat)(folder, path, flags, mode); });
}
INTERPOSE(int, openat64, int folder, const char* path, int flags, mode_t mode) {
  return interposed_openat(folder, path, flags, mode);
}

INTERPOSE(FILE*, fopen, const char* path, const char* mode) {
  return watch_opening(path, flags_of(mode), [&] { return NEXT(fopen)(path, mode); });
}
INTERPOSE(FILE*, fopen64, const char* path, const char* mode) { return interposed_fopen(path, mode); }
INTERPOSE(FILE*, freopen, const char* path, const char* mode, FILE* file) {
  return watch_opening(path, flags_of(mode), [&] { return NEXT(freopen)(path, mode, file); });
}
INTERPOSE(FILE*, freopen64, const char* path, const char* mode, FILE* file) {
  return interposed_freopen(path, mode, file);
}

INTERPOSE(int, rename, const char* from, const char* to) {
  watch(to, [](const char* name) { make_folders_for(name), note_opening(name, O_WRONLY | O_TRUNC); });
  return removed(NEXT(rename)(from, to), from);
}
INTERPOSE(int, unlink, const char* path) { return removed(NEXT(unlink)(path), path); }
INTERPOSE(int, unlinkat, int folder, const char* path, int flags) {
  return removed(NEXT(unlinkat)(folder, path, flags), from_here(folder, path));
}
INTERPOSE(int, remove, const char* path) { return removed(NEXT(remove)(path), path); }

// Programs that were built for a glibc before 2.33 call the forms with a version.
INTERPOSE(int, stat, const char* path, void* facts) { return examined(NEXT(stat)(path, facts), path); }
INTERPOSE(int, stat64, const char* path, void* facts) { return interposed_stat(path, facts); }
INTERPOSE(int, __xstat, int, const char* path, void* facts) { return interposed_stat(path, facts); }
INTERPOSE(int, __xstat64, int, const char* path, void* facts) { return interposed_stat(path, facts); }
INTERPOSE(int, access, const char* path, int mode) { return examined(NEXT(access)(path, mode), path); }

// For an import, Python examines a folder by its whole path and then lists it. That is no use of the ranks'
// files.
INTERPOSE(DIR*, opendir, const char* path) {
  watch(path, [](const char* name) {
    static const bool is_python = ::dlsym(RTLD_DEFAULT, "Py_IsInitialized") != nullptr;
    if (!is_python || name[0] != '/' || std::exchange(last_examined, 0) != hash_of_text(name))
      note_listing(name);
  });
  return NEXT(opendir)(path);
}

INTERPOSE(int, glob, const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* found) {
  watch(pattern,
        [](const char* name) { note_listing((std::filesystem::path(name).parent_path() / ".").c_str()); });
  return NEXT(glob)(pattern, flags, on_error, found);
}

INTERPOSE(int, system, const char* command) { return after_child(NEXT(system)(command)); }
INTERPOSE(int, pclose, FILE* pipe) { return after_child(NEXT(pclose)(pipe)); }
INTERPOSE(pid_t, waitpid, pid_t child, int* status, int options) {
  return after_child(NEXT(waitpid)(child, status, options));
}
INTERPOSE(pid_t, wait, int* status) { return interposed_waitpid(-1, status, 0); }

}  // namespace warmgrid::mpi
