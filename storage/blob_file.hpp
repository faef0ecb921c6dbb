// The format of one blob's file: laying it out, and reading it without trusting it. See docs/storage.md.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "base/os/files.hpp"
#include "protocol/messages/blob.hpp"
#include "storage/file_stamp.hpp"
#include "warmgrid/error.hpp"

namespace warmgrid::storage {

inline constexpr std::uint32_t blob_format = 1;

// The message names the file and the reason.
class ReadFailure : public Error {
 public:
  enum class Reason {
    missing,
    damaged,
    forbidden,  // its permissions keep us out, and it may well be whole
    passing,    // we are short of descriptors or memory, which says nothing about the file
  };

  ReadFailure(Reason reason, const std::string& message) : Error(Kind::failed, message), reason_(reason) {}
  [[nodiscard]] Reason reason() const { return reason_; }

 private:
  Reason reason_;
};

// A blob's file is the head, the blob's bytes, and the tail.
struct BlobFrame {
  std::string head;
  std::string tail;

  static BlobFrame around(const Blob& blob);
};

// An open blob file. Every method blocks on the disk, and throws ReadFailure.
class BlobFile {
 public:
  // Reads only the trailer, and checks it against the name and the file's length.
  BlobFile(std::filesystem::path path, const Hash& name);

  [[nodiscard]] const BlobRef& blob() const { return blob_; }
  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  // As it was on opening.
  [[nodiscard]] const FileStamp& stamp() const { return stamp_; }
  [[nodiscard]] int fd() const { return file_.get(); }
  // True also if the kernel will not say.
  [[nodiscard]] bool in_ram() const;

  // Checks every byte outside the blob's own, and gives the chunk list.
  [[nodiscard]] std::string checked_chunk_list() const;
  // Unchecked. `into` is resized to fit. The index must be below chunk_count().
  void read_chunk(std::size_t index, std::string& into) const;
  // As many as are best hashed together, from that one on. Returns how many.
  std::size_t read_checked_chunks(std::size_t first, std::string_view chunk_list, std::string& into) const;

 private:
  void read(std::uint64_t at, std::span<char> into) const;
  [[noreturn]] void fail_damaged(std::string_view why) const;
  [[noreturn]] void fail_system() const;

  std::filesystem::path path_;
  Fd file_;
  FileStamp stamp_;
  BlobRef blob_;
  std::uint64_t offset_ = 0;
};

}  // namespace warmgrid::storage
