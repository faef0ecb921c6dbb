#include "storage/blob_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

#include "base/errors.hpp"
#include "protocol/messages/chunk_hashes.hpp"
#include "protocol/messages/limits.hpp"
#include "storage/lmdb.hpp"
#include "storage/page_cache.hpp"

namespace warmgrid::storage {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t page_header_bytes = 16;  // LMDB's, ahead of a value that has pages of its own
constexpr std::size_t frame_bytes = 1 * MiB;   // more than any head and tail together
constexpr std::array<char, 12> blob_magic{'w', 'a', 'r', 'm', 'g', 'r', 'i', 'd', 'b', 'l', 'o', 'b'};

// The file's last bytes. Like LMDB's own fields, its numbers are in the machine's byte order.
struct Trailer {
  std::array<char, 12> magic = blob_magic;
  std::uint32_t format = blob_format;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Hash name;
  Hash frame_hash;  // of the head and the tail, up to this field
};
static_assert(sizeof(Trailer) == 96);

// Has LMDB lay out the environment in a sparse file in memory, and returns what comes before the blob's
// bytes. Letting it write the real file would cost a copy of the blob, and hide a full disk behind EIO.
BlobFrame blank_frame(const Blob& blob) {
  const Fd memory(::memfd_create("warmgrid-blob", MFD_CLOEXEC));
  if (!memory) fail_errno("no memory file");
  const lmdb::Environment environment(fmt::format("/proc/self/fd/{}", memory.get()),
                                      MDB_WRITEMAP | MDB_NOSYNC, blob.bytes.size() + frame_bytes / 4);
  const std::size_t page = environment.page_bytes();
  const std::size_t needed = alignment + blob.bytes.size() + blob.chunk_list.size() + sizeof(Trailer);
  // A value that fills whole pages is never packed into a leaf, so even a tiny blob is aligned.
  const std::size_t value_pages_bytes = (needed + page - 1) / page * page;

  lmdb::Transaction transaction(environment);
  const auto value = transaction.reserve(blob.ref.hash.view(), value_pages_bytes - page_header_bytes);
  std::ranges::copy(blob_magic, value.begin());
  transaction.commit();

  BlobFrame frame{std::string(environment.used_bytes() - value_pages_bytes + alignment, '\0'),
                  std::string(value_pages_bytes - alignment - blob.bytes.size(), '\0')};
  const auto value_start = frame.head.end() - (alignment - page_header_bytes);
  if (::pread(memory.get(), frame.head.data(), frame.head.size(), 0) != std::ssize(frame.head) ||
      !std::equal(blob_magic.begin(), blob_magic.end(), value_start)) {
    fail("{} lays out its pages in an unknown way", mdb_version(nullptr, nullptr, nullptr));
  }
  return frame;
}

}  // namespace

BlobFrame BlobFrame::around(const Blob& blob) {
  BlobFrame frame = blank_frame(blob);
  std::ranges::copy(blob.chunk_list, frame.tail.begin());
  const Trailer trailer{.offset = frame.head.size(), .size = blob.bytes.size(), .name = blob.ref.hash};
  frame.tail.resize(frame.tail.size() - sizeof trailer);
  frame.tail.append(reinterpret_cast<const char*>(&trailer), offsetof(Trailer, frame_hash));
  frame.tail += hash_of(frame.head + frame.tail).view();
  return frame;
}

// O_NONBLOCK, so that a pipe under a blob's name cannot hang the open.
BlobFile::BlobFile(std::filesystem::path path, const Hash& name)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!file_) fail_system();
  const auto stamp = FileStamp::of(fd());
  if (!stamp) fail_system();
  stamp_ = *stamp;

  Trailer trailer;
  if (stamp_.size < sizeof trailer) fail_damaged("it has been cut short");
  read(stamp_.size - sizeof trailer, {reinterpret_cast<char*>(&trailer), sizeof trailer});
  if (trailer.magic != blob_magic || trailer.format != blob_format)
    fail_damaged("its end is lost or altered");
  if (trailer.name != name) fail_damaged("its trailer names another blob");
  const std::uint64_t least_tail = chunk_count(trailer.size) * sizeof(Hash) + sizeof trailer;
  if (trailer.size > limits::blob_bytes || trailer.offset > frame_bytes ||
      stamp_.size < trailer.offset + trailer.size + least_tail || stamp_.size > trailer.size + frame_bytes) {
    fail_damaged("its length is not what its trailer says");
  }
  blob_ = {name, trailer.size};
  offset_ = trailer.offset;
}

bool BlobFile::in_ram() const { return page_cache::holds(fd(), offset_, blob_.size).value_or(true); }

std::string BlobFile::checked_chunk_list() const {
  std::string frame(stamp_.size - blob_.size, '\0');
  read(0, std::span(frame).first(offset_));
  read(offset_ + blob_.size, std::span(frame).subspan(offset_));
  const std::string_view hashed(frame.data(), frame.size() - sizeof(Hash));
  if (!frame.ends_with(hash_of(hashed).view())) fail_damaged("the pages around its data fail their checksum");
  std::string list = frame.substr(offset_, chunk_count(blob_.size) * sizeof(Hash));
  if (!chunk_list_matches(blob_, list)) fail_damaged("its chunk list does not match its name");
  return list;
}

void BlobFile::read_chunk(std::size_t index, std::string& into) const {
  const std::uint64_t start = index * limits::chunk_bytes;
  into.resize(std::min<std::uint64_t>(limits::chunk_bytes, blob_.size - start));
  read(offset_ + start, into);
}

std::size_t BlobFile::read_checked_chunks(std::size_t first, std::string_view chunk_list,
                                          std::string& into) const {
  const std::uint64_t start = first * limits::chunk_bytes;
  into.resize(std::min<std::uint64_t>(chunks_hashed_together * limits::chunk_bytes, blob_.size - start));
  read(offset_ + start, into);
  std::vector<std::size_t> indices(chunk_count(into.size()));
  std::iota(indices.begin(), indices.end(), first);
  if (const auto wrong = wrong_chunks(chunk_list, indices, into, first); !wrong.empty())
    fail_damaged(fmt::format("chunk {} fails its checksum", wrong.front()));
  return indices.size();
}

void BlobFile::read(std::uint64_t at, std::span<char> into) const {
  while (!into.empty()) {
    const ssize_t got = ::pread(fd(), into.data(), into.size(), static_cast<off_t>(at));
    if (got < 0) fail_system();
    if (got == 0) fail_damaged("it has been cut short");
    into = into.subspan(got);
    at += got;
  }
}

void BlobFile::fail_damaged(std::string_view why) const {
  throw ReadFailure(ReadFailure::Reason::damaged, fmt::format("{} is damaged: {}", path_.string(), why));
}

void BlobFile::fail_system() const {
  using enum ReadFailure::Reason;
  const int code = errno;
  if (code == ENOENT) throw ReadFailure(missing, fmt::format("{} is missing", path_.string()));
  auto reason = damaged;
  if (code == EACCES || code == EPERM) reason = forbidden;
  if (code == EMFILE || code == ENFILE || code == ENOMEM || code == EAGAIN || code == EINTR) reason = passing;
  throw ReadFailure(reason,
                    fmt::format("cannot read {}: {}", path_.string(), std::generic_category().message(code)));
}

}  // namespace warmgrid::storage
