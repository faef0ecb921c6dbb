#include "client/jobs/runner/mirror.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace warmgrid::jobs {

Mirror::Mirror(const Seat& seat) : seat_(seat) {
  if (!std::ranges::all_of(seat.placing.nodes(), &pb::Node::shares_folder) && seat.nodes() > 1)
    first_ = scan();
}

Mirror::Stamps Mirror::scan() const {
  Stamps stamps;
  for (const std::string& folder : seat_.orders.script().folders()) {
    std::error_code error;
    using Walk = std::filesystem::recursive_directory_iterator;
    for (Walk entry(seat_.here(folder), error); !error && entry != Walk(); entry.increment(error)) {
      std::error_code gone;
      if (entry->path().filename().string().starts_with('.'))
        entry.disable_recursion_pending();
      else if (!entry->is_symlink(gone) && entry->is_regular_file(gone))
        stamps[seat_.job_path(entry->path())] = {entry->file_size(gone), modified_at(entry->path())};
    }
  }
  for (const std::string& pattern : {seat_.names().run().output(), seat_.names().run().error()})
    stamps.erase(seat_.names().path_of(pattern));
  return stamps;
}

void Mirror::send_changes(std::uint32_t node, Outlet& out) {
  if (node == seat_.placing.node() ||
      (seat_.node(node).shares_folder() && seat_.node(seat_.placing.node()).shares_folder()))
    return;
  Stamps& known = known_to(node);
  for (const auto& [path, stamp] : scan()) {
    if (known.contains(path) && known.at(path) == stamp) continue;
    known[path] = stamp;
    out.add([this, node, path = path, offset = std::uint64_t{0}, done = false]() mutable {
      const std::string name = seat_.here(path);
      const Fd file(done ? -1 : ::open(name.c_str(), O_RDONLY | O_CLOEXEC));
      if (!file) return std::string();
      pb::Relay relay;
      pb::Relay::FilePiece& piece = *relay.mutable_file();
      std::string& bytes = *piece.mutable_bytes() = std::string(limits::packet_bytes / 2, '\0');
      bytes.resize(
          std::max<ssize_t>(::pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)), 0));
      done = bytes.size() < limits::packet_bytes / 2;
      piece.set_path(path);
      piece.set_offset(std::exchange(offset, offset + bytes.size()));
      piece.set_executable(::access(name.c_str(), X_OK) == 0);
      return packet_to(seat_number(seat_.placing.attempt(), node), relay);
    });
  }
}

void Mirror::take(std::uint32_t node, const pb::Relay::FilePiece& piece) {
  const std::string path = std::filesystem::path(piece.path()).lexically_normal();
  if (std::ranges::none_of(seat_.orders.script().folders(),
                           [&](const std::string& folder) { return is_within(path, folder); }))
    return;
  const std::filesystem::path name =
      (seat_.node(seat_.placing.node()).shares_folder() ? "" : seat_.root) + path;
  std::error_code ignored;
  std::filesystem::create_directories(name.parent_path(), ignored);
  if (piece.offset() == 0) ::unlink(name.c_str());
  const Fd file(
      ::open(name.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, piece.executable() ? 0755 : 0644));
  if (file) write_all(file.get(), piece.bytes(), path);
  known_to(node)[path] = {piece.offset() + piece.bytes().size(), modified_at(name)};
}

}  // namespace warmgrid::jobs
