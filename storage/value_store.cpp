#include "storage/value_store.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/errors.hpp"
#include "protocol/messages/limits.hpp"

namespace warmgrid::storage {

void ValueStore::store(const SharedBlob& value) {
  const BlobRef& ref = value->ref;
  std::unique_lock lock(mutex_);
  if (entries_.contains(ref.hash)) return;
  if (memory_ == 0 || memory_ + ref.size <= most_memory) {
    memory_ += ref.size;
    entries_[ref.hash] = {value};
    return;
  }
  if (!overflow_) {
    std::string path = folder_ / "values-XXXXXX";
    overflow_ = Fd(::mkostemp(path.data(), O_CLOEXEC));
    if (!overflow_ || ::unlink(path.c_str()) != 0) fail_errno("cannot make a file in {}", folder_.string());
  }
  // In whole chunks, so that a removal frees all of its blocks.
  const std::uint64_t offset =
      std::exchange(overflow_end_, overflow_end_ + chunk_count(ref.size) * limits::chunk_bytes);
  ++overflowed_;
  entries_[ref.hash] = {std::make_shared<const Blob>(Blob{ref, value->chunk_list}), offset};
  lock.unlock();
  for (std::uint64_t done = 0; done < ref.size;) {
    const ssize_t written = ::pwrite(overflow_.get(), value->bytes.data() + done, ref.size - done,
                                     static_cast<off_t>(offset + done));
    if (const int cause = errno; written < 0) {
      remove(ref.hash);
      errno = cause;
      fail_errno("cannot write in {}", folder_.string());
    }
    done += written;
  }
}

void ValueStore::remove(const Hash& name) {
  std::unique_lock lock(mutex_);
  const auto node = entries_.extract(name);
  if (!node) return;
  const auto& [value, offset] = node.mapped();
  if (!offset) {
    memory_ -= value->ref.size;
    return lock.unlock();
  }
  lock.unlock();
  ::fallocate(overflow_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(*offset),
              static_cast<off_t>(chunk_count(value->ref.size) * limits::chunk_bytes));
  lock.lock();
  if (--overflowed_ == 0 && ::ftruncate(overflow_.get(), 0) == 0) overflow_end_ = 0;
}

std::optional<ValueStore::Entry> ValueStore::find(const BlobRef& value) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(value.hash);
  return found != entries_.end() && found->second.value->ref == value ? std::optional(found->second)
                                                                      : std::nullopt;
}

SharedBlob ValueStore::in_memory(const BlobRef& value) {
  const std::optional<Entry> entry = find(value);
  return entry && !entry->offset ? entry->value : nullptr;
}

std::optional<std::string> ValueStore::chunk_list(const BlobRef& value) {
  const std::optional<Entry> entry = find(value);
  return entry ? std::optional(entry->value->chunk_list) : std::nullopt;
}

std::optional<std::string> ValueStore::chunk(const BlobRef& value, std::size_t index) {
  const std::optional<Entry> entry = find(value);
  const std::uint64_t start = index * limits::chunk_bytes;
  if (!entry || start >= value.size) return std::nullopt;
  if (!entry->offset) return entry->value->bytes.substr(start, limits::chunk_bytes);
  std::string bytes(std::min<std::uint64_t>(limits::chunk_bytes, value.size - start), '\0');
  if (::pread(overflow_.get(), bytes.data(), bytes.size(), static_cast<off_t>(*entry->offset + start)) !=
      std::ssize(bytes))
    return std::nullopt;
  return bytes;
}

}  // namespace warmgrid::storage
