#include "client/jobs/runner/input_feed.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "protocol/errors.hpp"
#include "protocol/text.hpp"

namespace warmgrid::jobs {
namespace {

constexpr std::uint64_t ring_bytes = 256 * MiB;

}  // namespace

InputFeed::InputFeed(std::string folder, Send send, Warn warn)
    : folder_(std::move(folder)), send_(std::move(send)), warn_(std::move(warn)) {}

InputFeed::Source& InputFeed::source_at(const std::string& path) {
  if (sources_.contains(path)) return sources_.at(path);
  Fd input = path.empty() ? Fd(::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) : open_file(path, O_RDONLY);
  struct stat facts{};
  ::fstat(input.get(), &facts);
  if (S_ISDIR(facts.st_mode)) fail_input("the input is a folder, and must be a file");
  Source& source = sources_[path];
  source.is_piped = !S_ISREG(facts.st_mode);
  (source.is_piped ? source.pipe : source.file) = std::move(input);
  return source;
}

void InputFeed::connect(std::uint32_t task, const std::string& path) {
  Source& source = source_at(path);
  readers_[task] = {&source,
                    source.offsets.insert(source.is_piped ? 0 : ::lseek(source.file.get(), 0, SEEK_CUR))};
}

void InputFeed::start() {
  for (auto reader = readers_.begin(); reader != readers_.end();) on_taken((reader++)->first);
}

void InputFeed::watch(Poller& poller) {
  for (auto& entry : sources_) {
    Source& source = entry.second;
    if (source.waiting.empty()) continue;
    if (source.piped_bytes - *source.offsets.begin() + read_bytes <= ring_bytes) {
      poller.add(source.pipe.get(), POLLIN, [this, &source] { read_pipe(source); });
    } else if (!std::exchange(has_warned_, true)) {
      warn_(
          fmt::format("a task is {} behind in reading its input, so the others wait for it; --input=0 gives "
                      "input to task 0 alone",
                      format_size(ring_bytes)));
    }
  }
}

void InputFeed::read_pipe(Source& source) {
  const std::string bytes = read_some(source.pipe);
  if (bytes.empty() && source.pipe) return;
  if (source.waiting.size() < source.offsets.size()) keep(source, bytes);
  source.piped_bytes += bytes.size();
  for (const std::uint32_t task : std::exchange(source.waiting, {})) give(task, bytes);
}

void InputFeed::keep(Source& source, std::string_view bytes) const {
  if (!source.file && !bytes.empty()) {
    const std::string name = fmt::format("{}/input-{}", folder_, ::getpid());
    source.file = open_file(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    ::unlink(name.c_str());
  }
  for (std::uint64_t at = source.piped_bytes % ring_bytes; !bytes.empty(); at = 0) {
    const std::string_view piece = bytes.substr(0, ring_bytes - at);
    ::lseek(source.file.get(), static_cast<off_t>(at), SEEK_SET);
    write_all(source.file.get(), piece, "the input that is kept for slower tasks");
    bytes.remove_prefix(piece.size());
  }
}

void InputFeed::on_taken(std::uint32_t task) {
  if (!feeds(task)) return;
  Source& source = *readers_.at(task).source;
  const std::uint64_t offset = *readers_.at(task).offset;
  if (source.is_piped && offset == source.piped_bytes) {
    if (!source.pipe) return give(task, "");
    source.waiting.insert(task);
    return;
  }
  const std::uint64_t at = source.is_piped ? offset % ring_bytes : offset;
  std::string bytes(
      source.is_piped ? std::min({source.piped_bytes - offset, ring_bytes - at, read_bytes}) : read_bytes,
      '\0');
  const ssize_t size = ::pread(source.file.get(), bytes.data(), bytes.size(), static_cast<off_t>(at));
  if (size < 0) fail_errno("cannot read the input");
  bytes.resize(size);
  give(task, bytes);
}

void InputFeed::give(std::uint32_t task, const std::string& bytes) {
  send_(task, bytes);
  if (bytes.empty()) return forget(task);
  Reader& reader = readers_.at(task);
  const std::uint64_t next = *reader.offset + bytes.size();
  reader.source->offsets.erase(reader.offset);
  reader.offset = reader.source->offsets.insert(next);
}

void InputFeed::forget(std::uint32_t task) {
  if (!feeds(task)) return;
  const Reader reader = readers_.extract(task).mapped();
  reader.source->offsets.erase(reader.offset);
  reader.source->waiting.erase(task);
}

}  // namespace warmgrid::jobs
