#include "jobs/mpi/launch/rank_launch.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/errors.hpp"

namespace warmgrid::mpi {

std::int64_t monotonic_nanos() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

RankLaunch::RankLaunch(const Welcome& welcome, std::string_view early_clock, const Places& places)
    : library_(places.library),
      memory_(::memfd_create("warmgrid-rank", MFD_CLOEXEC)),
      state_(nullptr, [](SharedState* state) { ::munmap(state, sizeof *state); }) {
  void* const mapped =
      ::ftruncate(memory_.get(), sizeof(SharedState)) != 0
          ? MAP_FAILED
          : ::mmap(nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (mapped == MAP_FAILED) fail_errno("cannot make a rank's shared memory");
  state_.reset(static_cast<SharedState*>(mapped));
  state_->welcome = welcome;
  state_->monotonic_offset = welcome.age < 0 ? 0 : welcome.began + welcome.age - monotonic_nanos();
  state_->launcher = ::getpid();
  state_->most_log_bytes = UINT64_MAX;
  places.log_folder.copy(state_->log_folder.data(), PATH_MAX - 1);
  places.job_folder.copy(state_->job_folder.data(), PATH_MAX - 1);
  state_->time = 1;
  state_->follows_early_clock = !early_clock.empty();
  state_->early_readings =
      early_clock.copy(reinterpret_cast<char*>(state_->early_clock.data()), sizeof state_->early_clock) /
      sizeof(Choice);
}

std::unique_ptr<Spawned> RankLaunch::start(Command command, int links) {
  const Fd library = open_file(library_, O_RDONLY);
  Fd theirs;
  std::tie(channel_, theirs) = open_socket_pair();
  command.descriptors.insert({{hub_fd, theirs.get()},
                              {links_fd, links},
                              {shared_state_fd, memory_.get()},
                              {library_fd, library.get()}});
  const char* inherited = std::getenv("LD_PRELOAD");
  std::string preloaded = fmt::format("LD_PRELOAD={}", inherited != nullptr ? inherited : "");
  for (const std::string& given : command.variables) {
    if (given.starts_with("LD_PRELOAD=")) preloaded = given;
  }
  // After the user's, since a profiler calls the names that this takes over. The loader splits paths at
  // spaces and colons.
  const bool is_plain = library_.find_first_of(" :") == std::string::npos;
  command.variables.push_back(preloaded + (preloaded.ends_with('=') ? "" : ":") +
                              (is_plain ? library_ : fmt::format("/proc/self/fd/{}", library_fd)));
  // UCX reads these when it is loaded.
  command.variables.insert(command.variables.end(),
                           {"UCX_LOG_LEVEL=error", "UCX_HANDLE_ERRORS=none", "UCX_MEM_EVENTS=no"});
  // Wrapper scripts look for these.
  for (const char* name : {"PMI_RANK", "OMPI_COMM_WORLD_RANK"})
    command.variables.push_back(fmt::format("{}={}", name, state_->welcome.rank));
  for (const char* name : {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_UNIVERSE_SIZE"})
    command.variables.push_back(fmt::format("{}={}", name, state_->welcome.size));
  command.variables.insert(command.variables.end(), {"OMPI_COMM_WORLD_LOCAL_RANK=0", "MPI_LOCALRANKID=0"});
  return std::make_unique<Spawned>(command);
}

}  // namespace warmgrid::mpi
