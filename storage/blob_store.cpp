#include "storage/blob_store.hpp"

#include <fcntl.h>

#include "protocol/host/checksum.hpp"
#include "storage/blob_file.hpp"
#include "storage/blob_folder.hpp"
#include "storage/blob_watcher.hpp"
#include "storage/disk_threads.hpp"
#include "storage/page_cache.hpp"
#include "storage/value_store.hpp"

namespace warmgrid::storage {
namespace {

using Pace = DiskThreads::Pace;
using Doubt = BlobWatcher::Doubt;
using Kind = BlobEvent::Kind;
using Stop = std::stop_token;

// How long a read waits for descriptors or memory before it tries again.
constexpr std::chrono::milliseconds retry_pause{250};
// A blob of up to this many chunks is loaded alongside the serving reads.
constexpr std::size_t quick_load_chunks = 4;

// A round waits for its values, so they do not queue behind writes to the disk.
Pace pace_of_change(const Hash& blob) { return is_value(blob) ? Pace::quick : Pace::slow; }

// Unwinds a job, without a report, when the keeper is destroyed.
struct Abandoned {};

void pause_before_retry(const Stop& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, retry_pause, [] { return false; });
  if (stop.stop_requested()) throw Abandoned{};
}

// Checks every byte of the file, and gives the blob's chunk list. Keeps its bytes too if asked.
std::string check_whole(const BlobFile& file, const Stop& stop, std::string* bytes = nullptr,
                        Checksum* sum = nullptr) {
  std::string list = file.checked_chunk_list();
  std::string chunks;
  if (bytes) bytes->reserve(file.blob().size);
  for (std::size_t index = 0; index < chunk_count(file.blob().size);) {
    if (stop.stop_requested()) throw Abandoned{};
    index += file.read_checked_chunks(index, list, chunks);
    if (bytes) *bytes += chunks;
    if (sum) sum->add(chunks);
  }
  return list;
}

StoredBlob check_and_describe(const BlobFile& file, const Stop& stop) {
  Checksum sum;
  check_whole(file, stop, nullptr, &sum);
  return {file.blob(), file.offset(), file.stamp(), sum.value()};
}

}  // namespace

// Every method but the constructor, the destructor and post() runs in its blob's turn on a disk thread.
struct BlobStore::Impl {
  Impl(const std::filesystem::path& path, Use keeper_use, std::function<void(const BlobEvent&)> handler,
       Duration scrub_period)
      : use(keeper_use),
        on_event(std::move(handler)),
        folder(path, use == Use::origin ? BlobFolder::Writes::synced : BlobFolder::Writes::unsynced),
        values(path),
        watcher(folder, scrub_period, [this](const Hash& blob, Doubt doubt) { look_into(blob, doubt); }) {
    for (const StoredBlob& stored : folder.list()) {
      found.push_back(stored.ref);
      watcher.watch({stored});
      // A peer verifies what it means to use. Nobody does that for the origin.
      if (use == Use::origin) watcher.scrub_soon(stored.ref.hash);
    }
  }

  // Jobs use the watcher and the watcher posts jobs, so both must still exist when the jobs end.
  ~Impl() { threads.stop(); }

  void post(const Hash& blob, Pace pace, DiskThreads::Work work) {
    threads.post(blob, pace, [work = std::move(work)](const Stop& stop) {
      try {
        work(stop);
      } catch (const Abandoned&) {
        return;
      }
    });
  }

  // Opens the blob's file for `reader`, outwaiting passing shortages. Gives what went wrong, if anything.
  template <class Reader>
  std::optional<ReadFailure> try_reading(const Hash& blob, const Stop& stop, const Reader& reader) {
    while (true) {
      try {
        reader(BlobFile(folder.path_of(blob), blob));
        return std::nullopt;
      } catch (const ReadFailure& failure) {
        if (failure.reason() != ReadFailure::Reason::passing) return failure;
        pause_before_retry(stop);
      } catch (const std::bad_alloc&) {
        pause_before_retry(stop);
      }
    }
  }

  // The same, but damage is dealt with. Being asked for a blob that was never here is no news.
  template <class Reader>
  void read(const Hash& blob, const Stop& stop, const Reader& reader) {
    const auto failure = try_reading(blob, stop, reader);
    if (failure && (failure->reason() != ReadFailure::Reason::missing || watcher.find(blob))) {
      discard(blob, *failure);
    }
  }

  BlobRef forget(const Hash& blob) {
    const auto known = watcher.find(blob);
    watcher.forget(blob);
    return known ? known->stored.ref : BlobRef{blob, 0};
  }

  // Whether the file that workers have mapped now has other bytes. They keep one that is removed or replaced.
  [[nodiscard]] bool has_changed_in_place(const Hash& blob) const {
    const auto known = watcher.find(blob);
    if (!known || !known->stored.checksum) return false;
    const StoredBlob& stored = known->stored;
    const Fd file(::open(folder.path_of(blob).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    const auto stamp = file ? FileStamp::of(file.get()) : std::nullopt;
    return stamp && stamp->inode == stored.stamp.inode &&
           checksum_of(file.get(), stored.offset, stored.ref.size) != stored.checksum;
  }

  void check(const Hash& blob) {
    const Duration before = thread_cpu_time();
    if (has_changed_in_place(blob))
      discard(blob,
              {ReadFailure::Reason::damaged,
               folder.path_of(blob).string() + " is damaged: its data fails its checksum"},
              true);
    on_event({.kind = Kind::checked, .blob = {blob}, .cpu = thread_cpu_time() - before});
  }

  void discard(const Hash& blob, const ReadFailure& failure, bool was_misread = false) {
    was_misread = was_misread || (use == Use::cache && has_changed_in_place(blob));
    if (failure.reason() == ReadFailure::Reason::damaged) folder.remove(blob);
    on_event(
        {.kind = Kind::damaged, .blob = forget(blob), .cause = failure.what(), .was_misread = was_misread});
  }

  // The origin's pages are of use only while peers fetch them, and then crowd out the peers' own.
  void note_use(const BlobRef& blob) {
    if (use == Use::origin) watcher.release_when_idle(blob);
  }

  void accept(const StoredBlob& stored) {
    watcher.watch({.stored = stored, .checked = true, .warm = use == Use::cache});
    note_use(stored.ref);
    on_event({.kind = Kind::ready, .blob = stored.ref, .offset = stored.offset});
  }

  StoredBlob warm_and_check(const BlobFile& file, const Stop& stop) const {
    if (use == Use::cache && !file.in_ram()) page_cache::fill(file.fd(), file.stamp().size);
    return check_and_describe(file, stop);
  }

  std::string store_value(const SharedBlob& value) try {
    values.store(value);
    on_event({.kind = Kind::ready, .blob = value->ref});
    return {};
  } catch (const Error& error) {
    on_event({.kind = Kind::not_stored, .blob = value->ref, .cause = error.what()});
    return error.what();
  }

  // A good file stays as it is, because workers hold hard links to it.
  std::string store(const Blob& blob, const Stop& stop) {
    const Hash& name = blob.ref.hash;
    const auto known = watcher.find(name);
    std::optional<StoredBlob> stored;
    if (known || FileStamp::of(folder.path_of(name))) {
      const auto failure =
          try_reading(name, stop, [&](const BlobFile& file) { stored = warm_and_check(file, stop); });
      if (failure) discard(name, *failure);
    }
    try {
      if (!stored) stored = folder.write(blob);
    } catch (const Error& error) {
      on_event({.kind = Kind::not_stored, .blob = blob.ref, .cause = error.what()});
      return error.what();
    }
    if (use == Use::cache && !stored->checksum) {
      Checksum sum;
      sum.add(blob.bytes);
      stored->checksum = sum.value();
    }
    accept(*stored);
    return {};
  }

  void verify(const Hash& blob, const Stop& stop) {
    StoredBlob stored;
    const auto failure =
        try_reading(blob, stop, [&](const BlobFile& file) { stored = warm_and_check(file, stop); });
    if (failure) {
      discard(blob, *failure);
    } else {
      accept(stored);
    }
  }

  // Hashes the blob only if it has not been hashed as it now stands, or must be read in anyway.
  bool confirm(const BlobRef& blob, const Stop& stop) {
    if (is_value(blob.hash)) {
      const bool is_here = values.chunk_list(blob).has_value();
      if (is_here) on_event({.kind = Kind::ready, .blob = blob});
      return is_here;
    }
    const auto known = watcher.find(blob.hash);
    std::optional<StoredBlob> stored;
    bool trusted = false;
    read(blob.hash, stop, [&](const BlobFile& file) {
      trusted = known && known->checked && known->stored.stamp == file.stamp() &&
                (use == Use::origin || (known->warm && file.in_ram()));
      stored = trusted ? known->stored : warm_and_check(file, stop);
    });
    if (!stored || stored->ref != blob) return false;
    if (trusted) {
      on_event({.kind = Kind::ready, .blob = blob, .offset = stored->offset});
    } else {
      accept(*stored);
    }
    return true;
  }

  // A wrong size in the request is the asker's mistake, and not damage.
  template <class Reader>
  std::optional<std::string> serve(const BlobRef& blob, const Stop& stop, const Reader& reader) {
    std::optional<std::string> answer;
    read(blob.hash, stop, [&](const BlobFile& file) {
      if (file.blob() == blob) {
        answer = reader(file);
        note_use(blob);
      } else {
        std::ignore = file.checked_chunk_list();
      }
    });
    return answer;
  }

  void look_into(const Hash& blob, Doubt doubt) {
    post(blob, doubt == Doubt::cold ? Pace::quick : Pace::slow, [this, blob, doubt](const Stop& stop) {
      if (const auto known = watcher.find(blob)) {
        doubt == Doubt::cold ? report_if_cold(*known, stop) : scrub(*known, stop);
      }
      watcher.settle(blob, doubt);
    });
  }

  void report_if_cold(const WatchedBlob& known, const Stop& stop) {
    const BlobRef& blob = known.stored.ref;
    bool cold = false;
    read(blob.hash, stop, [&](const BlobFile& file) { cold = known.warm && !file.in_ram(); });
    if (!cold) return;
    watcher.mark_cold(blob.hash);
    on_event({.kind = Kind::cold, .blob = blob});
  }

  // Leaves the page cache as it was, unless the blob is meant to be in it.
  void scrub(const WatchedBlob& known, const Stop& stop) {
    read(known.stored.ref.hash, stop, [&](const BlobFile& file) {
      const bool keep_pages = known.warm || file.in_ram();
      const StoredBlob stored = check_and_describe(file, stop);
      if (!keep_pages) page_cache::drop(file.fd());
      watcher.watch({.stored = stored, .checked = true, .warm = known.warm});
    });
  }

  Use use;
  std::function<void(const BlobEvent&)> on_event;
  BlobFolder folder;
  ValueStore values;
  std::vector<BlobRef> found;
  DiskThreads threads;
  BlobWatcher watcher;
};

BlobStore::BlobStore(const std::filesystem::path& folder, Use use,
                     std::function<void(const BlobEvent&)> on_event, Duration scrub_period)
    : impl_(std::make_unique<Impl>(folder, use, std::move(on_event), scrub_period)) {}

BlobStore::~BlobStore() {
  impl_->threads.stop();  // first, because a running callback may call this keeper
}

const std::vector<BlobRef>& BlobStore::found() const { return impl_->found; }

std::filesystem::path BlobStore::path_of(const Hash& blob) const { return impl_->folder.path_of(blob); }

void BlobStore::store(SharedBlob blob, std::function<void(const std::string&)> done) {
  const Hash name = blob->ref.hash;
  impl_->post(name, pace_of_change(name),
              [this, blob = std::move(blob), done = std::move(done)](const Stop& stop) {
                const std::string error =
                    is_value(blob->ref.hash) ? impl_->store_value(blob) : impl_->store(*blob, stop);
                if (done) done(error);
              });
}

void BlobStore::verify(const Hash& blob) {
  if (is_value(blob)) return;
  impl_->post(blob, Pace::slow, [this, blob](const Stop& stop) { impl_->verify(blob, stop); });
}

void BlobStore::check(const Hash& blob) {
  impl_->post(blob, Pace::quick, [this, blob](const Stop&) { impl_->check(blob); });
}

void BlobStore::remove(const Hash& blob) {
  impl_->post(blob, pace_of_change(blob), [this, blob](const Stop&) {
    is_value(blob) ? impl_->values.remove(blob) : void(impl_->folder.remove(blob));
    impl_->on_event({.kind = Kind::removed, .blob = impl_->forget(blob)});
  });
}

void BlobStore::load(const Hash& blob, std::function<void(SharedBlob)> done) {
  // A round may be waiting for a small parameter or result.
  const auto known = impl_->watcher.find(blob);
  const Pace pace =
      known && chunk_count(known->stored.ref.size) <= quick_load_chunks ? Pace::quick : Pace::slow;
  impl_->post(blob, pace, [this, blob, done = std::move(done)](const Stop& stop) {
    SharedBlob loaded;
    impl_->read(blob, stop, [&](const BlobFile& file) {
      Blob whole{.ref = file.blob()};
      whole.chunk_list = check_whole(file, stop, &whole.bytes);
      loaded = std::make_shared<const Blob>(std::move(whole));
      impl_->note_use(file.blob());
    });
    done(std::move(loaded));
  });
}

SharedBlob BlobStore::in_memory(const BlobRef& blob) const {
  return is_value(blob.hash) ? impl_->values.in_memory(blob) : nullptr;
}

void BlobStore::read_chunk_list(const BlobRef& blob, std::function<void(std::optional<std::string>)> done) {
  impl_->post(blob.hash, Pace::quick, [this, blob, done = std::move(done)](const Stop& stop) {
    if (is_value(blob.hash)) return done(impl_->values.chunk_list(blob));
    done(impl_->serve(blob, stop, [](const BlobFile& file) { return file.checked_chunk_list(); }));
  });
}

void BlobStore::read_chunk(const BlobRef& blob, std::size_t index,
                           std::function<void(std::optional<std::string>)> done) {
  impl_->post(blob.hash, Pace::quick, [this, blob, index, done = std::move(done)](const Stop& stop) {
    if (index >= chunk_count(blob.size)) return done(std::nullopt);
    if (is_value(blob.hash)) return done(impl_->values.chunk(blob, index));
    done(impl_->serve(blob, stop, [&](const BlobFile& file) {
      std::string chunk;
      file.read_chunk(index, chunk);
      return chunk;
    }));
  });
}

void BlobStore::confirm(const BlobRef& blob, std::function<void(bool)> done) {
  const auto known = impl_->watcher.find(blob.hash);
  const bool needs_hashing = known && !(impl_->use == Use::cache ? known->warm : known->checked);
  impl_->post(blob.hash, needs_hashing ? Pace::slow : Pace::quick,
              [this, blob, done = std::move(done)](const Stop& stop) { done(impl_->confirm(blob, stop)); });
}

}  // namespace warmgrid::storage
