#include "client/formats/joiner.hpp"

#include "client/formats/element.hpp"
#include "client/formats/format.hpp"

namespace warmgrid::formats {

std::string file_header(const pb::Manifest& manifest) {
  if (manifest.files_size() == 1 && !manifest.files(0).header().empty()) return manifest.files(0).header();
  const HeadedFormat* const format = find_headed_format(manifest.format());
  if (format == nullptr) return {};
  std::uint64_t rows = 0;
  for (const pb::ShardEntry& shard : manifest.shards()) rows += shard.rows();
  return format->write_header(manifest, rows);
}

void restore_shard(const pb::Manifest& manifest, std::string& shard) {
  if (const HeadedFormat* format = find_headed_format(manifest.format())) {
    swap_byte_order(shard, format->swap_unit(manifest));
  }
}

}  // namespace warmgrid::formats
