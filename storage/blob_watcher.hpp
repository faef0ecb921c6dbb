// Remembers what is known about each blob's file, and looks in the background for reasons to doubt it.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "storage/blob_folder.hpp"

namespace warmgrid::storage {

Duration thread_cpu_time();

struct WatchedBlob {
  StoredBlob stored;
  bool checked = false;  // hashed, or written, since the start
  bool warm = false;     // promised to be in RAM, and not reported cold since
};

// The watcher only suspects, since it races with the work on a blob. Whoever it tells looks again in the
// blob's turn and then calls settle(); until then it says no more about that blob. Any thread may call.
class BlobWatcher {
 public:
  enum class Doubt { changed, cold, scrub_due };
  using OnDoubt = std::function<void(const Hash&, Doubt)>;

  BlobWatcher(const BlobFolder& folder, Duration scrub_period, OnDoubt on_doubt);

  // Starts or renews the watch, with the next scrub a whole period away.
  void watch(const WatchedBlob& blob);
  void forget(const Hash& blob);
  [[nodiscard]] std::optional<WatchedBlob> find(const Hash& blob) const;
  void mark_cold(const Hash& blob);
  void scrub_soon(const Hash& blob);
  void settle(const Hash& blob, Doubt doubt);
  // The blob's pages are in use now, and are to leave the page cache once they no longer are.
  void release_when_idle(const BlobRef& blob);

 private:
  using Schedule = std::set<std::pair<Time, Hash>>;  // earliest first
  struct Entry {
    WatchedBlob blob;
    Time scrub_at = never;    // its key in scrubs_
    Time release_at = never;  // its key in releases_
    std::uint64_t lingering_bytes = 0;
  };
  using Lock = std::unique_lock<std::mutex>;

  void run(const std::stop_token& stop);
  [[nodiscard]] Time scrub_time() const;
  [[nodiscard]] Time release_time() const;
  [[nodiscard]] Time next_duty() const;
  void wake_if_needed();
  void patrol(Lock& lock);
  [[nodiscard]] std::optional<Doubt> inspect(const WatchedBlob& blob) const;
  void start_scrub();
  void release_oldest(Lock& lock);
  void set_release(Entry& entry, Time at, std::uint64_t bytes);

  const BlobFolder& folder_;
  Duration scrub_period_;
  OnDoubt on_doubt_;  // called with the mutex held
  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  Time asleep_until_ = never;
  std::map<Hash, Entry> entries_;
  std::set<Hash> doubted_;

  Time patrol_at_;
  Hash patrol_from_;

  Schedule scrubs_;
  Time scrub_allowed_at_;  // `never` while one is running
  Duration rest_after_scrub_{};

  Schedule releases_;
  std::uint64_t lingering_bytes_ = 0;

  std::jthread thread_;
};

}  // namespace warmgrid::storage
