// Rounds' parameters and results at the coordinator. They need not outlive it, so they stay in memory.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>

#include "base/os/files.hpp"
#include "protocol/messages/blob.hpp"

namespace warmgrid::storage {

// What does not fit goes to a file with no name, which is never synced. Any thread may call, but only one at
// a time for each value.
class ValueStore {
 public:
  static constexpr std::uint64_t most_memory = 128 * MiB;

  explicit ValueStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Throws if it needs the disk, and that fails.
  void store(const SharedBlob& value);
  void remove(const Hash& name);
  // Null unless it is here, and not in the file.
  SharedBlob in_memory(const BlobRef& value);
  // Nothing if it is not here, or its size is another.
  std::optional<std::string> chunk_list(const BlobRef& value);
  std::optional<std::string> chunk(const BlobRef& value, std::size_t index);

 private:
  struct Entry {
    SharedBlob value;  // with no bytes if it has a place in the file
    std::optional<std::uint64_t> offset;
  };

  std::optional<Entry> find(const BlobRef& value);

  const std::filesystem::path folder_;
  std::mutex mutex_;
  std::map<Hash, Entry> entries_;
  std::uint64_t memory_ = 0;
  Fd overflow_;
  std::uint64_t overflow_end_ = 0;
  std::size_t overflowed_ = 0;
};

}  // namespace warmgrid::storage
