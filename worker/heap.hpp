// How much freed memory the C library keeps for a worker.
#pragma once

#include <malloc.h>

#include <chrono>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace warmgrid::worker {

// Left alone, glibc learns from one big result to keep up to 64 MiB of freed memory for each thread.
inline void recycle_blocks_up_to([[maybe_unused]] int bytes = 4 << 20, [[maybe_unused]] int kept_blocks = 2) {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, bytes);
  mallopt(M_TRIM_THRESHOLD, kept_blocks * bytes);
#endif
}

// The memory of results that have been folded away, for the next ones. Fresh pages for each task would cost
// more than folding them, so while large ones come, the app's own large blocks are used again too.
class SpareBuffers {
 public:
  static constexpr std::chrono::milliseconds kept_time{1000};

  void give(std::string buffer) {
    const std::lock_guard lock(mutex_);
    given_ = std::chrono::steady_clock::now();
    if (buffer.size() > least_reused_bytes && !std::exchange(reuses_blocks_, true))
      recycle_blocks_up_to(32 << 20, 4);
    if (buffers_.size() < most_buffers) buffers_.push_back(std::move(buffer));
  }

  // It is empty, and may have no capacity.
  std::string take() {
    const std::lock_guard lock(mutex_);
    if (buffers_.empty()) return {};
    std::string buffer = std::move(buffers_.back());
    buffers_.pop_back();
    buffer.clear();
    return buffer;
  }

  // Frees all if none has been given lately. Returns whether it is to be called again.
  bool expire() {
    const std::lock_guard lock(mutex_);
    if (std::chrono::steady_clock::now() - given_ < kept_time) return true;
    if (std::exchange(reuses_blocks_, false)) recycle_blocks_up_to();
    buffers_.clear();
    return false;
  }

 private:
  static constexpr std::size_t most_buffers = 8;
  static constexpr std::size_t least_reused_bytes = 512 << 10;

  std::mutex mutex_;
  std::vector<std::string> buffers_;
  std::chrono::steady_clock::time_point given_;
  bool reuses_blocks_ = false;
};

}  // namespace warmgrid::worker
