#include "jobs/mpi/preload/file_uses.hpp"

#include <fcntl.h>

#include <filesystem>

#include "base/os/change_time.hpp"
#include "jobs/mpi/launch/file_start.hpp"
#include "jobs/mpi/preload/process.hpp"

namespace warmgrid::mpi {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_probes = 64;

// From the job's folder. Python's caches are each rank's own.
std::optional<std::string> within_folder(const char* path) {
  const std::string_view folder = shared_state()->job_folder.data();
  if (path[0] == '/' && !std::string_view(path).starts_with(folder)) return std::nullopt;
  std::error_code ignored;
  const std::string whole = (fs::absolute(path, ignored) / "").lexically_normal();
  if (!whole.starts_with(folder) || whole[folder.size()] != '/' ||
      whole.find("/__pycache__/") != std::string::npos)
    return std::nullopt;
  std::string relative = whole.substr(folder.size() + 1);
  if (!relative.empty()) relative.pop_back();
  return relative;
}

FileUse* use_of(const char* path, bool is_listing = false) {
  const std::optional<std::string> relative = within_folder(path);
  if (!relative) return nullptr;
  const std::uint64_t hash = FileUse::hash_of(*relative + (is_listing ? "/" : ""));
  auto& uses = shared_state()->file_uses;
  for (std::size_t probe = 0; probe < most_probes; ++probe) {
    FileUse& use = uses[(hash / 2 + probe) % uses.size()];
    if (std::uint64_t found = 0;
        std::atomic_ref(use.hash).compare_exchange_strong(found, hash) || found == hash) {
      relative->copy(use.path.data(), use.path.size() - 1);
      return &use;
    }
  }
  return nullptr;
}

// 0 outside MPI's part of the run.
std::uint64_t logical_time() { return shared_state() != nullptr ? shared_state()->time.load() : 0; }

// Fortran opens even its inputs for writing, so an earlier opening counts only if it changed the file.
void note_writing(FileUse& use, const char* path, int flags) {
  const std::int64_t changed = changed_at(path);
  if (use.first_write == 0 || use.changed_before == changed) {
    std::error_code missing;
    const std::uint64_t size = fs::file_size(path, missing);
    if ((flags & O_APPEND) != 0 && !missing) use.given_hash = hash_of_start(path, size);
    use.first_write = std::max<std::uint64_t>(logical_time(), 1);
    use.changed_before = changed;
    use.is_rewritten = 0;
  }
  if ((flags & (O_APPEND | O_TRUNC)) != O_APPEND) use.is_rewritten = 1;
  use.removal = 0;
}

}  // namespace

void note_opening(const char* path, int flags) {
  const std::uint64_t now = logical_time();
  if (shared_state() == nullptr || (now == 0 && (flags & O_APPEND) == 0) || (flags & O_DIRECTORY) != 0)
    return;
  FileUse* const use = use_of(path);
  if (use == nullptr) return;
  if ((flags & O_ACCMODE) != O_RDONLY) note_writing(*use, path, flags);
  if ((flags & O_ACCMODE) != O_WRONLY && (flags & O_TRUNC) == 0)
    (use->is_rewritten != 0 ? use->looks : use->reads).add(now);
}

void note_look(const char* path) {
  if (FileUse* const use = logical_time() != 0 ? use_of(path) : nullptr) use->looks.add(logical_time());
}

void note_listing(const char* path) {
  if (FileUse* const use = logical_time() != 0 ? use_of(path, true) : nullptr) use->looks.add(logical_time());
}

void note_removal(const char* path) {
  FileUse* const use = logical_time() != 0 ? use_of(path) : nullptr;
  if (use == nullptr) return;
  use->removal = logical_time();
  if (use->first_write == 0) use->first_write = use->removal;
  use->changed_before = -1;
  use->is_rewritten = 1;
}

void note_end_of_child() {
  if (logical_time() == 0) return;
  SharedState& state = *shared_state();
  const std::size_t known = state.children;
  const bool is_new =
      known == 0 || (known < state.child_ends.size() && state.child_ends[known - 1].time != state.time);
  state.child_ends[is_new ? state.children++ : known - 1] = {
      std::chrono::system_clock::now().time_since_epoch().count(), state.time};
}

bool make_folders_for(const char* path) {
  std::error_code error;
  return logical_time() != 0 && shared_state()->welcome.rank != 0 && within_folder(path) &&
         fs::create_directories(fs::path(path).parent_path(), error);
}

}  // namespace warmgrid::mpi
