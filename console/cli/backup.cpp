#include "console/cli/backup.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "console/cli/founding.hpp"
#include "console/cli/terminal.hpp"
#include "protocol/errors.hpp"
#include "protocol/files.hpp"
#include "protocol/keys.hpp"

namespace warmgrid::cli {
namespace {
namespace fs = std::filesystem;

constexpr const char* seal_name = "backup-format";
constexpr std::string_view backup_format = "1\n";

void copy_privately(const fs::path& from, const fs::path& to) {
  make_private_folder(to.parent_path());
  if (std::error_code error; !fs::copy_file(from, to, fs::copy_options::overwrite_existing, error))
    fail("cannot copy {} to {}: {}", from.string(), to.string(), error.message());
}

void copy_blobs(const fs::path& from, const Home& to) {
  const std::vector<fs::path> files(fs::directory_iterator(from), {});
  make_private_folder(to.coordinator() / "blobs");
  ProgressBar bar;
  std::uint64_t all = 0;
  for (const fs::path& file : files) all += fs::file_size(file);
  std::uint64_t done = 0;
  for (const fs::path& file : files) {
    copy_privately(file, to.coordinator() / "blobs" / file.filename());
    bar.show("copying", done += fs::file_size(file), all);
  }
}

void flush_disk_of(const fs::path& folder) {
  if (::syncfs(open_file(folder, O_RDONLY | O_DIRECTORY).get()) != 0)
    fail_errno("cannot write {}", folder.string());
}

// The coordinator's key goes last, since it is what makes a home a grid's.
void copy_records(const Home& from, const Home& to) {
  copy_privately(from.coordinator() / "catalog.lmdb", to.coordinator() / "catalog.lmdb");
  copy_privately(from.grid / "settings.json", to.grid / "settings.json");
  copy_privately(from.admin_key(), to.admin_key());
  if (fs::exists(from.user_key())) copy_privately(from.user_key(), to.user_key());
  copy_privately(from.coordinator() / "coordinator.key", to.coordinator() / "coordinator.key");
}

}  // namespace

Backup::Backup(const Home& home, const fs::path& folder)
    : home_(home), folder_(folder), copy_(Home::find(folder)), links_(home.grid / "backup-links") {
  if (fs::exists(folder) && (!fs::is_directory(folder) || !fs::is_empty(folder)))
    fail_input("{} is in the way; name a new or empty folder", printable(folder.string()));
  make_private_folder(folder);
}

Backup::~Backup() {
  remove_tree(links_);
  if (is_sealed_) return;
  remove_tree(copy_.grid);
  remove_tree(copy_.keys);
}

void Backup::take_records() const {
  copy_records(home_, copy_);
  remove_tree(links_);
  make_private_folder(links_);
  for (const fs::path& file : fs::directory_iterator(home_.coordinator() / "blobs")) {
    if (file.extension() != ".draft") fs::create_hard_link(file, links_ / file.filename());
  }
}

void Backup::take_blobs() const { copy_blobs(links_, copy_); }

void Backup::seal() {
  flush_disk_of(folder_);
  replace_file(folder_ / seal_name, backup_format);
  is_sealed_ = true;
}

void restore_backup(const fs::path& folder, const Home& home) {
  if (!fs::exists(folder / seal_name))
    fail_input("{} is not a whole backup; name a folder that `warmgrid backup` has finished",
               printable(folder.string()));
  if (read_file(folder / seal_name, 64) != backup_format)
    fail_input("{} is a backup by a newer warmgrid; upgrade this one", printable(folder.string()));
  if (is_founded(home) || fs::exists(home.user_key()) || fs::exists(home.admin_key())) {
    fail_input("there is a grid or a key in {} already; set WARMGRID_HOME to another folder",
               home.keys.parent_path().string());
  }
  const Home saved = Home::find(folder);
  try {
    copy_blobs(saved.coordinator() / "blobs", home);
    replace_file(home.coordinator() / "era", to_hex(random_bytes<Nonce>().view()));
    copy_records(saved, home);
    flush_disk_of(home.grid);
  } catch (const std::exception&) {
    remove_tree(home.coordinator());
    fs::remove(home.admin_key());
    fs::remove(home.user_key());
    throw;
  }
}

}  // namespace warmgrid::cli
