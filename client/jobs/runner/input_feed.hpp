// Hands a step's input to each task that is to have it, at that task's own pace. It does no I/O.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace warmgrid::jobs {

class InputFeed {
 public:
  // No bytes mean the end. After others, the task gets nothing until on_taken().
  using Send = std::function<void(std::uint32_t task, const std::string& bytes)>;
  InputFeed(const std::vector<std::uint32_t>& readers, Send send);

  [[nodiscard]] bool feeds(std::uint32_t task) const { return readers_.contains(task); }
  [[nodiscard]] bool wants_more() const;
  void add(std::string bytes);
  void end();
  void on_taken(std::uint32_t task);
  void forget(std::uint32_t task);
  // If tasks that read nothing hold up the others, ends their input. Returns whether there were any.
  bool cut_off_idlers();

 private:
  struct Chunk {
    std::string bytes;
    std::size_t owed = 0;  // to this many readers
  };
  struct Reader {
    std::uint64_t next = 0;  // chunk
    std::uint64_t bytes_sent = 0;
  };
  void serve_waiting();
  void drop_spent_chunks();

  Send send_;
  std::map<std::uint32_t, Reader> readers_;
  std::set<std::uint32_t> waiting_;  // have taken all that there is
  std::deque<Chunk> chunks_;
  std::uint64_t first_chunk_ = 0;
  std::size_t kept_bytes_ = 0;
  bool ended_ = false;
};

}  // namespace warmgrid::jobs
