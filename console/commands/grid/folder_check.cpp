#include "console/commands/grid/folder_check.hpp"

#include <fmt/ranges.h>

#include <set>

#include "base/text.hpp"
#include "console/support/terminal.hpp"
#include "coordinator/core/data/datasets.hpp"
#include "storage/blob_file.hpp"
#include "storage/blob_folder.hpp"
#include "storage/catalog.hpp"

namespace warmgrid::cli {
namespace {

bool is_intact(const std::filesystem::path& path, const Hash& name) {
  try {
    const storage::BlobFile file(path, name);
    const std::string chunk_list = file.checked_chunk_list();
    std::string chunk;
    for (std::size_t index = 0; index < chunk_count(file.blob().size);)
      index += file.read_checked_chunks(index, chunk_list, chunk);
    return true;
  } catch (const storage::ReadFailure& failure) {
    if (failure.reason() != storage::ReadFailure::Reason::damaged) throw;
    return false;
  }
}

}  // namespace

std::string find_losses(const std::filesystem::path& folder, const std::function<void()>& between_files) {
  const auto datasets = coordinator::shards_by_dataset(storage::Catalog(folder / "catalog.lmdb").read());
  const storage::BlobFolder blobs(folder / "blobs", storage::BlobFolder::Writes::synced);
  const std::vector<storage::StoredBlob> stored = blobs.list();
  std::set<Hash> intact;
  std::set<Hash> damaged;
  ProgressBar bar;
  for (const storage::StoredBlob& blob : stored) {
    between_files();
    (is_intact(blobs.path_of(blob.ref.hash), blob.ref.hash) ? intact : damaged).insert(blob.ref.hash);
    bar.show("checking", intact.size() + damaged.size(), stored.size());
  }

  std::vector<std::string> losses;
  for (const auto& [name, shards] : datasets) {
    std::size_t lost = 0;
    for (const Hash& shard : shards) {
      if (!intact.contains(shard)) ++lost;
      damaged.erase(shard);
    }
    if (lost > 0) losses.push_back(fmt::format("{} of \"{}\"", count_of(lost, "shard"), printable(name)));
  }
  if (!damaged.empty()) losses.push_back(count_of(damaged.size(), "file") + " of jobs, states or apps");
  return fmt::format("{}", fmt::join(losses, ", "));
}

}  // namespace warmgrid::cli
