// A file that is open for MPI-IO.
//
// If rank 0 is among those that open it, it is rank 0's file, and the others send their reads and writes
// there as messages. They are then replayed like any others, so each write happens once. A worker reads its
// own copy if the file has not changed since the job began, and a worker that is alone uses its own copy for
// everything.
#pragma once

#include "jobs/mpi/rank/file_view.hpp"
#include "jobs/mpi/rank/rank.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {

class File {
 public:
  // These two are collective.
  File(const std::shared_ptr<Communicator>& parent, std::string name, int mode);
  void close();

  // `offset` counts the view's units. These return the bytes that they moved.
  std::int64_t read(std::int64_t offset, const Buffer& buffer);
  std::int64_t write(std::int64_t offset, const Buffer& buffer);
  FileResult ask(FileRequest::What what, std::int64_t number = 0);
  // The first rank asks, between two barriers, and all get its answer.
  FileResult ask_together(FileRequest::What what, std::int64_t number);

  std::shared_ptr<Communicator> comm;
  int mode;
  FileView view{0, MPI_BYTE, MPI_BYTE};
  std::int64_t pointer = 0;
  std::int64_t split_bytes = 0;  // of the call that has begun
  bool is_atomic = false;
  MPI_Errhandler handler = MPI_ERRORS_RETURN;

 private:
  struct Reply {
    std::string bytes;
    std::shared_ptr<Receive> receive;
  };
  using OnReply = std::function<void(FileResult, std::string_view data)>;
  [[nodiscard]] int open_here() const;
  void request(FileRequest head, std::string_view data, std::deque<Reply>& replies, const OnReply& on_reply);
  static void collect(std::deque<Reply>& replies, std::size_t left, const OnReply& on_reply);
  FileResult checked(FileResult result) const;

  std::string name_;
  std::uint64_t id_;
  bool is_here_ = false;  // all is done in this process
  bool reads_here_ = false;
};

// Of an errno.
Mistake file_mistake(int error, const std::string& name);
// Without a prefix such as "ufs:".
std::string plain_file_name(std::string_view name);

}  // namespace warmgrid::mpi::WARMGRID_MPI
