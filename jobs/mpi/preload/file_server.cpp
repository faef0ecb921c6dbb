#include "jobs/mpi/preload/file_server.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace warmgrid::mpi {

FileResult FileServer::close(std::uint64_t file) {
  const auto closed = files_.extract(file);
  return !closed || ::close(closed.mapped().fd) == 0 ? 0 : -errno;
}

// Returns -1 with errno set, if it fails.
FileResult FileServer::carry_out(const FileRequest& request, File& file, std::string_view data,
                                 std::string& reply) {
  switch (request.what) {
    case FileRequest::read: {
      reply.resize(sizeof(FileResult) + std::clamp<std::int64_t>(request.bytes, 0, most_file_bytes));
      const ssize_t size =
          ::pread(file.fd, &reply[sizeof(FileResult)], reply.size() - sizeof(FileResult), request.offset);
      reply.resize(sizeof(FileResult) + std::max<ssize_t>(size, 0));
      return size;
    }
    case FileRequest::write: {
      const ssize_t size = ::pwrite(file.fd, data.data(), data.size(), request.offset);
      return size < 0 || size == std::ssize(data) ? size : (errno = ENOSPC, -1);
    }
    case FileRequest::get_size:
      return ::lseek(file.fd, 0, SEEK_END);
    case FileRequest::resize:
      return ::ftruncate(file.fd, request.bytes);
    case FileRequest::grow:
      errno = request.bytes > 0 ? ::posix_fallocate(file.fd, 0, request.bytes) : 0;
      return errno == 0 ? 0 : -1;
    case FileRequest::sync:
      return ::fdatasync(file.fd);
    case FileRequest::move_pointer:
      return std::exchange(file.pointer,
                           static_cast<std::int64_t>(std::uint64_t(file.pointer) + request.offset));
    case FileRequest::set_pointer:
      return file.pointer = request.offset;
  }
  return errno = EINVAL, -1;
}

std::string FileServer::answer(std::string_view request) {
  FileRequest head;
  request.remove_prefix(request.copy(reinterpret_cast<char*>(&head), sizeof head));
  std::string reply(sizeof(FileResult), '\0');
  const auto file = files_.find(head.file);
  FileResult result =
      file != files_.end() ? carry_out(head, file->second, request, reply) : (errno = EBADF, -1);
  if (result < 0) result = -errno;
  return reply.replace(0, sizeof result, bytes_of(result));
}

}  // namespace warmgrid::mpi
