#include "peer/agent/workers/worker_channel.hpp"

#include <unistd.h>

#include <array>

namespace warmgrid::peer {
namespace {

// Every channel is read on the one loop thread.
std::array<char, 256 * KiB> buffer;
constexpr int most_reads_at_exit = 16;  // more than a socket or pipe holds

}  // namespace

Channel::Channel(link::Loop& loop, WorkerId worker, std::shared_ptr<Child> child,
                 std::function<void(const Event&)> emit)
    : worker_(worker),
      child_(std::move(child)),
      emit_(std::move(emit)),
      channel_(loop, child_->channel_fd()),
      stderr_(loop, child_->stderr_fd()),
      exit_(loop, child_->exit_fd()) {
  watch_channel();
  watch_stderr();
  exit_.when_readable([this] { on_exit(); });
}

Channel::Read Channel::read_stderr() {
  const ssize_t size = ::read(child_->stderr_fd(), buffer.data(), buffer.size());
  if (size < 0) return Read::drained;
  if (size == 0) return Read::closed;
  emit_(event::WorkerStderr{worker_, {buffer.data(), static_cast<std::size_t>(size)}});
  return Read::more;
}

Channel::Read Channel::read_channel() {
  // First, so that a task's error comes with what the task printed.
  read_stderr();
  const Child::Received got = child_->receive(buffer);
  if (got.size == 0) return got.closed ? Read::closed : Read::drained;
  emit_(event::WorkerOutput{worker_, {buffer.data(), got.size}, got.sender});
  return Read::more;
}

void Channel::watch_channel() {
  if (held_ || std::exchange(watching_, true)) return;
  channel_.when_readable([this] {
    if (ended_ || (!held_ && read_channel() == Read::closed)) return;
    watching_ = false;
    watch_channel();
  });
}

void Channel::watch_stderr() {
  stderr_.when_readable([this] {
    if (!ended_ && read_stderr() != Read::closed) watch_stderr();
  });
}

void Channel::hold(bool held) {
  held_ = held;
  watch_channel();
}

void Channel::write(action::WriteWorker order) {
  outgoing_.push_back(std::move(order));
  if (outgoing_.size() == 1) write_queued();
}

void Channel::write_queued() {
  while (!outgoing_.empty()) {
    const std::string_view start = outgoing_.front().bytes;
    const SharedBlob& then = outgoing_.front().then;
    const std::string_view rest = written_ < start.size() || !then
                                      ? start.substr(written_)
                                      : std::string_view(then->bytes).substr(written_ - start.size());
    if (rest.empty()) {
      outgoing_.pop_front();
      written_ = 0;
    } else if (const std::size_t taken = child_->send(rest); taken > 0) {
      written_ += taken;
    } else {
      return channel_.when_writable([this] { write_queued(); });
    }
  }
}

void Channel::on_exit() {
  for (int reads = 0; reads < most_reads_at_exit && read_channel() == Read::more; ++reads) {
  }
  ended_ = true;
  emit_(event::WorkerExited{worker_, child_->reap(), child_->busy_lines()});
}

}  // namespace warmgrid::peer
