#include "tests/worker/fake_peer.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "worker/inbox.hpp"

namespace warmgrid::test {
namespace {

using worker::Descriptor;
using worker::take_fields;
using worker::throw_errno;

constexpr int patience_ms = 60'000;

// Out of the way of the numbers that the app expects.
Descriptor renumbered(int fd) {
  const Descriptor original(fd);
  Descriptor copy(fcntl(fd, F_DUPFD_CLOEXEC, wire::board_fd + 1));
  if (!copy) throw_errno("cannot make a descriptor");
  return copy;
}

pid_t spawn(std::string app, int channel, int board, const std::filesystem::path& log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, channel, wire::channel_fd);
  posix_spawn_file_actions_adddup2(&actions, board, wire::board_fd);
  const std::array<char*, 2> arguments{app.data(), nullptr};
  pid_t pid = 0;
  const int error = posix_spawn(&pid, app.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + app);
  return pid;
}

}  // namespace

FakePeer::FakePeer(const std::string& app, std::uint32_t threads)
    : board_(renumbered(memfd_create("board", MFD_CLOEXEC))) {
  if (ftruncate(board_.get(), sizeof(wire::Board)) != 0) throw_errno("cannot size the board");
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("no socket pair");
  channel_ = Descriptor(ends[0]);
  const timeval patience{.tv_sec = patience_ms / 1000};
  setsockopt(channel_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  setsockopt(channel_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  pid_ = spawn(app, renumbered(ends[1]).get(), board_.get(), folder_ / "stderr");
  send(wire::Hello{wire::version, threads}, folder_.path().string());
  read_until([&] { return ready_; });
}

// Hanging up lets the app end what it started.
FakePeer::~FakePeer() {
  hang_up();
  if (pid_ == 0 || eventually([&] { return waitpid(pid_, nullptr, WNOHANG) == pid_; })) return;
  ADD_FAILURE() << "the app outlived its channel";
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::uint32_t FakePeer::attach(std::string_view bytes, const ShardShape& shape) {
  const std::string name = "shard" + std::to_string(next_slot_);
  folder_.write(name, std::string(shard_offset, '#').append(bytes).append("###"));
  return attach_file(name, bytes.size(), shape);
}

std::uint32_t FakePeer::attach_file(const std::string& name, std::uint64_t length, const ShardShape& shape) {
  send(wire::Attach{next_slot_, shape.index, shard_offset, length, shape.first_row, shape.rows,
                    shape.row_bytes, static_cast<std::uint32_t>(shape.element), shape.lazy ? 1U : 0U},
       name);
  return next_slot_++;
}

std::uint64_t FakePeer::start(const Call& call) {
  const auto size = [](const auto& items) { return static_cast<std::uint32_t>(items.size()); };
  const wire::Run run{next_task_,      size(call.slots),     call.lane, call.flags, size(call.operation),
                      size(call.code), size(call.parameters)};
  const std::string_view slots(reinterpret_cast<const char*>(call.slots.data()),
                               call.slots.size() * sizeof(std::uint32_t));
  send(run, slots, call.operation, call.code, call.parameters);
  next_task_ += run.tasks;
  return run.first_task;
}

void FakePeer::send_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(channel_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0) throw_errno("the app does not read: " + log());
    bytes.remove_prefix(sent);
  }
}

Answer FakePeer::await(std::uint64_t task) {
  read_until([&] { return answered(task); });
  return std::move(answers_.at(task));
}

void FakePeer::await_attached(std::uint32_t slot) {
  read_until([&] { return attached(slot); });
}

void FakePeer::ping() {
  const std::uint64_t token = pongs_ + 1;
  send(wire::Ping{token});
  read_until([&] { return pongs_ == token; });
}

std::string FakePeer::result(const Call& call) {
  Answer answer = run(call);
  if (answer.status != wire::Status::ok) throw std::runtime_error(testing::PrintToString(answer));
  return std::move(answer.bytes);
}

void FakePeer::read_until(const std::function<bool()>& done) {
  while (!done()) {
    std::array<char, 64 << 10> buffer;
    const ssize_t got = read(channel_.get(), buffer.data(), buffer.size());
    if (got <= 0) throw std::runtime_error((got == 0 ? "the app hung up: " : "the app is silent: ") + log());
    unread_.append(buffer.data(), got);
    std::string_view rest = unread_;
    while (rest.size() >= sizeof(wire::Header)) {
      std::string_view body = rest;
      const auto header = take_fields<wire::Header>(body);
      if (body.size() < header.size) break;
      handle(header.type, body.substr(0, header.size));
      rest = body.substr(header.size);
    }
    unread_.erase(0, unread_.size() - rest.size());
  }
}

void FakePeer::handle(wire::Type type, std::string_view body) {
  if (type == wire::Type::ready) {
    EXPECT_EQ(take_fields<wire::Ready>(body).version, wire::version);
    ready_ = true;
  } else if (type == wire::Type::attached) {
    EXPECT_TRUE(attached_.insert(take_fields<wire::Attached>(body).slot).second);
  } else if (type == wire::Type::result) {
    const auto result = take_fields<wire::Result>(body);
    EXPECT_TRUE(answers_.insert({result.task, {result.status, std::string(body), result.micros}}).second);
  } else {
    ASSERT_EQ(type, wire::Type::pong);
    pongs_ = take_fields<wire::Pong>(body).token;
  }
}

std::set<std::uint64_t> FakePeer::board() const {
  void* const mapped = mmap(nullptr, sizeof(wire::Board), PROT_READ, MAP_SHARED, board_.get(), 0);
  if (mapped == MAP_FAILED) throw_errno("cannot map the board");
  std::set<std::uint64_t> shown;
  for (const auto& line : static_cast<const wire::Board*>(mapped)->lines) shown.insert(line.doing);
  munmap(mapped, sizeof(wire::Board));
  shown.erase(0);
  return shown;
}

void FakePeer::await_on_board(std::uint64_t doing) const {
  if (!eventually([&] { return board().contains(doing); })) {
    throw std::runtime_error("the board never showed " + std::to_string(doing));
  }
}

int FakePeer::await_exit() {
  int status = 0;
  if (!eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) {
    throw std::runtime_error("the app did not exit");
  }
  pid_ = 0;
  return status;
}

std::string FakePeer::log() const { return text_of(folder_ / "stderr"); }

std::string text_of(const std::filesystem::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

void PrintTo(const Answer& answer, std::ostream* out) {
  *out << "status " << static_cast<int>(answer.status) << ": " << answer.bytes.substr(0, 500);
}

}  // namespace warmgrid::test
