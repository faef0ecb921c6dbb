#include "jobs/mpi/rank/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "jobs/mpi/preload/file_uses.hpp"
#include "jobs/mpi/rank/collective.hpp"

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

constexpr std::size_t most_unanswered = 64;

struct Opened {
  std::int64_t error = 0;
  std::int64_t size = 0;
  std::int64_t is_unchanged = 0;
};

// Only what came with the job can be the same file on a peer.
bool is_unchanged(const std::string& name, const struct stat& facts) {
  const bool is_the_systems =
      std::ranges::any_of(std::array{"/usr/", "/etc/", "/proc/", "/sys/", "/dev/", "/lib", "/bin/"},
                          [&](const char* folder) { return name.starts_with(folder); });
  return !is_the_systems &&
         facts.st_ctim.tv_sec * 1'000'000'000 + facts.st_ctim.tv_nsec <= shared_state()->sent_at;
}

}  // namespace

Mistake file_mistake(int error, const std::string& name) {
  const std::map<int, int> classes{
      {ENOENT, MPI_ERR_NO_SUCH_FILE}, {EEXIST, MPI_ERR_FILE_EXISTS}, {EACCES, MPI_ERR_ACCESS},
      {EBADF, MPI_ERR_ACCESS},        {ENOSPC, MPI_ERR_NO_SPACE},    {EDQUOT, MPI_ERR_QUOTA},
      {EROFS, MPI_ERR_READ_ONLY},     {EISDIR, MPI_ERR_BAD_FILE},    {ENAMETOOLONG, MPI_ERR_BAD_FILE}};
  return {classes.contains(error) ? classes.at(error) : MPI_ERR_IO, name + ": " + std::strerror(error)};
}

std::string plain_file_name(std::string_view name) {
  return std::string(name.starts_with("ufs:") || name.starts_with("nfs:") ? name.substr(4) : name);
}

FileResult File::checked(FileResult result) const {
  if (result < 0) throw file_mistake(static_cast<int>(-result), name_);
  return result;
}

int File::open_here() const {
  int flags = (mode & MPI_MODE_RDONLY) != 0 ? O_RDONLY : (mode & MPI_MODE_WRONLY) != 0 ? O_WRONLY : O_RDWR;
  flags |= ((mode & MPI_MODE_CREATE) != 0 ? O_CREAT : 0) | ((mode & MPI_MODE_EXCL) != 0 ? O_EXCL : 0);
  note_opening(name_.c_str(), flags);
  return ::open(name_.c_str(), flags | O_CLOEXEC, 0666);
}

File::File(const std::shared_ptr<Communicator>& parent, std::string name, int given_mode)
    : comm(std::make_shared<Communicator>(
          Communicator{parent->members, parent->rank, parent->next_context()})),
      mode(given_mode),
      name_(std::move(name)),
      id_(comm->context) {
  parent->require_intra();
  const int access = mode & (MPI_MODE_RDONLY | MPI_MODE_WRONLY | MPI_MODE_RDWR);
  require(std::has_single_bit<unsigned>(access) &&
              (access != MPI_MODE_RDONLY || (mode & (MPI_MODE_CREATE | MPI_MODE_EXCL)) == 0),
          MPI_ERR_AMODE, "the access mode contradicts itself");
  Line& line = the_rank().line;
  const int holder = position_in(comm->members, 0);
  if (holder == MPI_UNDEFINED && comm->size() > 1 && access != MPI_MODE_RDONLY)
    stop_job(1, "opened " + name_ +
                    " for writing with other workers but without rank 0, which --resilient does not support");
  is_here_ = holder == MPI_UNDEFINED || line.rank() == 0;
  meet(comm);
  int fd = is_here_ ? open_here() : -1;
  Opened opened{.error = is_here_ && fd < 0 ? errno : 0};
  struct stat facts{};
  if (::fstat(fd, &facts) == 0) opened = {0, facts.st_size, line.rank() == 0 && is_unchanged(name_, facts)};
  const auto keep = [&] {
    return line.with_files([&](FileServer& files) { return files.add(id_, fd), true; });
  };
  reads_here_ = fd >= 0 && keep();
  if (holder != MPI_UNDEFINED) opened = gathered(comm, opened)[holder];
  checked(-opened.error);
  if (!is_here_ && access == MPI_MODE_RDONLY && opened.is_unchanged != 0 &&
      ::stat(name_.c_str(), &facts) == 0 && facts.st_size == opened.size) {
    fd = open_here();
    reads_here_ = fd >= 0 && keep();
  }
  if ((mode & MPI_MODE_APPEND) == 0) return;
  pointer = opened.size;
  ask_together(FileRequest::set_pointer, opened.size);
}

void File::close() {
  meet(comm);
  const FileResult result = the_rank().line.with_files([&](FileServer& files) { return files.close(id_); });
  if (is_here_ && (mode & MPI_MODE_DELETE_ON_CLOSE) != 0) ::unlink(name_.c_str());
  meet(comm);
  checked(result);
}

void File::collect(std::deque<Reply>& replies, std::size_t left, const OnReply& on_reply) {
  for (; replies.size() > left; replies.pop_front()) {
    const Reply& reply = replies.front();
    if (reply.receive) the_rank().matcher.await(*reply.receive);
    const std::string_view bytes =
        std::string_view(reply.bytes)
            .substr(0, reply.receive ? reply.receive->matched->total : reply.bytes.size());
    on_reply(items_in<FileResult>(bytes.substr(0, sizeof(FileResult))).at(0),
             bytes.substr(sizeof(FileResult)));
  }
}

void File::request(FileRequest head, std::string_view data, std::deque<Reply>& replies,
                   const OnReply& on_reply) {
  head.file = id_;
  const std::string bytes = std::string(bytes_of(head)).append(data);
  Reply& reply = replies.emplace_back();
  if (is_here_ || (reads_here_ && head.what == FileRequest::read)) {
    reply.bytes = the_rank().line.with_files([&](FileServer& files) { return files.answer(bytes); });
  } else {
    reply.bytes.resize(sizeof(FileResult) + (head.what == FileRequest::read ? head.bytes : 0));
    reply.receive = the_rank().matcher.post({file_reply_context, 0, 0},
                                            Buffer::of(reply.bytes.data(), reply.bytes.size()));
    the_rank().matcher.send(0, file_request_context, 0, Buffer::of(bytes.data(), bytes.size()));
  }
  collect(replies, reply.receive ? most_unanswered : 0, on_reply);
}

FileResult File::ask(FileRequest::What what, std::int64_t number) {
  if (what == FileRequest::move_pointer && comm->size() > 1 && position_in(comm->members, 0) == MPI_UNDEFINED)
    stop_job(
        1,
        "used the shared pointer of a file that rank 0 has not opened, which --resilient does not support");
  FileResult answer = 0;
  const OnReply on_reply = [&](FileResult result, std::string_view) { answer = result; };
  std::deque<Reply> replies;
  request({.what = what, .offset = number, .bytes = number}, {}, replies, on_reply);
  collect(replies, 0, on_reply);
  return checked(answer);
}

FileResult File::ask_together(FileRequest::What what, std::int64_t number) {
  meet(comm);
  std::array<std::int64_t, 2> outcome{};
  try {
    if (comm->rank == 0) outcome[0] = ask(what, number);
  } catch (const Mistake& mistake) {
    outcome[1] = mistake.code;
  }
  outcome = gathered(comm, outcome)[0];
  require(outcome[1] == MPI_SUCCESS, static_cast<int>(outcome[1]), "the file cannot be changed");
  return outcome[0];
}

std::int64_t File::read(std::int64_t offset, const Buffer& buffer) {
  std::string storage(buffer.is_dense() ? 0 : buffer.bytes(), '\0');
  char* const into = buffer.is_dense() ? buffer.at() : storage.data();
  std::int64_t done = 0;
  FileResult worst = 0;
  const OnReply on_reply = [&](FileResult result, std::string_view data) {
    worst = std::min(worst, result);
    done += static_cast<std::int64_t>(data.copy(into + done, buffer.bytes() - done));
  };
  std::deque<Reply> replies;
  view.for_each_stretch(offset * view.unit_bytes(), static_cast<std::int64_t>(buffer.bytes()),
                        [&](std::int64_t place, std::int64_t bytes) {
                          for (std::int64_t at = 0; at < bytes; at += most_file_bytes)
                            request({.what = FileRequest::read,
                                     .offset = place + at,
                                     .bytes = std::min(bytes - at, most_file_bytes)},
                                    {}, replies, on_reply);
                        });
  collect(replies, 0, on_reply);
  checked(worst);
  buffer.unpack(std::string_view(storage).substr(0, done));
  return done;
}

std::int64_t File::write(std::int64_t offset, const Buffer& buffer) {
  std::string storage;
  std::string_view rest = buffer.pack(storage);
  FileResult worst = 0;
  const OnReply on_reply = [&](FileResult result, std::string_view) { worst = std::min(worst, result); };
  std::deque<Reply> replies;
  view.for_each_stretch(
      offset * view.unit_bytes(), std::ssize(rest), [&](std::int64_t place, std::int64_t bytes) {
        for (std::int64_t at = 0; at < bytes; at += most_file_bytes)
          request({.what = FileRequest::write, .offset = place + at},
                  rest.substr(at, std::min(bytes - at, most_file_bytes)), replies, on_reply);
        rest.remove_prefix(bytes);
      });
  collect(replies, 0, on_reply);
  checked(worst);
  return static_cast<std::int64_t>(buffer.bytes());
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
