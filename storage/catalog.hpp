// The coordinator's durable records: a checksummed key-value store in one LMDB file.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace warmgrid::storage {

// Blocks on the disk. Use it from one thread at a time.
class Catalog {
 public:
  using Records = std::map<std::string, std::string>;
  using Changes = std::map<std::string, std::optional<std::string>>;  // no value erases the key

  // Makes an empty catalog, which appears whole or not at all. Throws if the file exists.
  static void create(const std::filesystem::path& file);

  // Throws an Error that names the file if it is missing, damaged in any way, or in a newer format.
  // Damage can crash LMDB, so a child process reads the file first: open it before starting threads.
  explicit Catalog(const std::filesystem::path& file);
  ~Catalog();

  [[nodiscard]] Records read() const;
  // All or nothing, and durable on return. After an Error, such as a full disk, it can be tried again.
  // A key holds up to 500 bytes, and a value up to 16 MiB.
  void write(const Changes& changes);
  // Likewise, but these become the only records. The old file is not read, and may be damaged or missing.
  void replace(const Records& records);

  // The reserve is a file beside the catalog that holds room for rewriting it, and for some writes more.
  // This brings it to that size, if as much again then stays free. It costs two stat calls when all is well.
  void keep_reserve() noexcept;
  // Frees that room, for a write that failed on a full disk.
  void release_reserve() noexcept;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace warmgrid::storage
