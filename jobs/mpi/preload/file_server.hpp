// The files that a process holds open for MPI-IO. Rank 0 reads and writes its own on behalf of the other
// ranks.
#pragma once

#include <map>
#include <string>

#include "jobs/mpi/core/endpoint/wire.hpp"

namespace warmgrid::mpi {

inline constexpr std::uint64_t file_reply_context = UINT64_MAX - 2;

// The data follows each of these, all in one fragment.
struct FileRequest {
  enum What : std::uint64_t { read, write, get_size, resize, grow, sync, move_pointer, set_pointer };
  What what{};
  std::uint64_t file = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};
using FileResult = std::int64_t;  // minus errno, if it failed
inline constexpr std::int64_t most_file_bytes = fragment_bytes - sizeof(FileRequest);

class FileServer {
 public:
  // It takes the descriptor.
  void add(std::uint64_t file, int fd) { files_[file].fd = fd; }
  FileResult close(std::uint64_t file);
  [[nodiscard]] bool empty() const { return files_.empty(); }

  // The request may be a volunteer's invention.
  std::string answer(std::string_view request);

 private:
  struct File {
    int fd = -1;
    std::int64_t pointer = 0;  // that its ranks share
  };
  static FileResult carry_out(const FileRequest& request, File& file, std::string_view data,
                              std::string& reply);

  std::map<std::uint64_t, File> files_;
};

}  // namespace warmgrid::mpi
