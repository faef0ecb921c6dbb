// A blob store with threads of its own, so that a slow or stalled disk holds up no event loop.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/messages/blob.hpp"

namespace warmgrid::storage {

inline constexpr std::chrono::hours default_scrub_period{24};

struct BlobEvent {
  enum class Kind {
    ready,       // after store() or verify(): whole, checked, and in RAM if the keeper is a cache
    not_stored,  // store() failed and left nothing behind
    cold,        // a cache's ready blob is no longer wholly in RAM; verify() warms it again
    damaged,     // it failed a check or vanished; its file is removed, unless permissions are the cause
    removed,     // after remove()
    checked,     // after check(), and after any report of damage
  };
  Kind kind;
  BlobRef blob;
  std::uint64_t offset = 0;  // ready: where the bytes start in the file, a multiple of 64
  std::string cause;         // not_stored and damaged: names the file and the reason
  bool was_misread = false;  // damaged: whoever has the file mapped may have seen wrong bytes
  Duration cpu{};            // checked: what it took
};

// Work on one blob is done, and reported, in the order asked. Every method may be called from any thread
// and returns at once. Events and callbacks come on the keeper's threads.
//
// Values are kept apart, in memory, and can only be stored, served and removed.
//
// The keeper also watches its blobs. It checks one whose file has changed within seconds, and all of them
// slowly in the background, and reports only bad news (cold, damaged).
class BlobStore {
 public:
  enum class Use {
    origin,  // writes are synced to disk
    cache,   // writes are not synced, and blobs are watched for leaving RAM
  };

  // Creates the folder, clears away unfinished writes, and refuses a folder in a newer format.
  BlobStore(const std::filesystem::path& folder, Use use, std::function<void(const BlobEvent&)> on_event,
            Duration scrub_period = default_scrub_period);
  // Finishes the writes under way and drops the rest.
  ~BlobStore();

  // What the folder held at the start, unchecked. The size is 0 where the file does not tell it.
  [[nodiscard]] const std::vector<BlobRef>& found() const;
  [[nodiscard]] std::filesystem::path path_of(const Hash& blob) const;

  // A good copy that is there already keeps its file; a bad one is reported damaged first, and replaced.
  // `done` follows the event, with an empty string or the event's cause.
  void store(SharedBlob blob, std::function<void(const std::string& error)> done = {});
  // Reads the whole blob and checks its hash. Reports ready or damaged.
  void verify(const Hash& blob);
  // Of a cache: compares the blob's bytes with their checksum, at several times the speed of verify().
  void check(const Hash& blob);
  void remove(const Hash& blob);
  // Gives the whole blob, checked, or null if it is missing or damaged.
  void load(const Hash& blob, std::function<void(SharedBlob)> done);

  // Null unless it is a value that can be served without the disk.
  [[nodiscard]] SharedBlob in_memory(const BlobRef& blob) const;
  // For serving. Each gives nothing if the blob is missing or damaged. The list is checked against the
  // blob's name; checking a chunk is left to whoever receives it.
  void read_chunk_list(const BlobRef& blob, std::function<void(std::optional<std::string>)> done);
  void read_chunk(const BlobRef& blob, std::size_t index,
                  std::function<void(std::optional<std::string>)> done);
  // Reports `ready` again, and answers true, if the blob is there and nothing suggests damage.
  void confirm(const BlobRef& blob, std::function<void(bool)> done);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace warmgrid::storage
