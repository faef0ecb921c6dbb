// A real local grid in a home folder of its own, driven through the `warmgrid` command.
#pragma once

#include <memory>

#include "tests/support/process.hpp"
#include "tests/support/scratch.hpp"
#include "warmgrid/driver.hpp"

namespace warmgrid::test {

// What `warmgrid status --json` says.
struct GridStatus {
  struct Peer {
    std::string name;
    std::string state;
    std::string note;
    pid_t pid = 0;
    std::uint64_t shards = 0;
    std::uint64_t resident_bytes = 0;
    std::uint64_t bytes_fetched = 0;
    std::uint64_t tasks = 0;
    bool sandboxed = false;
    std::vector<pid_t> workers;
  };
  struct Data {
    std::string name;
    std::uint64_t bytes = 0;
    std::uint64_t shards = 0;
    std::uint64_t min_replicas = 0;
  };

  pid_t coordinator = 0;
  bool settling = false;
  std::uint64_t tasks = 0;
  std::uint64_t backup_tasks = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::vector<Peer> peers;
  std::vector<Data> datasets;

  [[nodiscard]] std::uint64_t total(std::uint64_t Peer::* field) const;
};

class LocalGrid {
 public:
  LocalGrid() = default;
  // Runs `warmgrid up` with these flags.
  explicit LocalGrid(const Words& flags) { up(flags); }
  ~LocalGrid();

  [[nodiscard]] const Scratch& files() const { return files_; }
  [[nodiscard]] std::filesystem::path home() const { return files_ / "home"; }
  // "coordinator" or "peer-N".
  [[nodiscard]] std::filesystem::path folder(const std::string& name) const { return home() / "grid" / name; }
  // The blob files in that folder, in order of name.
  [[nodiscard]] std::vector<std::filesystem::path> blobs(const std::string& name) const;

  [[nodiscard]] std::unique_ptr<Process> start(Words arguments, Words environment = {}) const;
  // The variable that preloads a library of the build. It names a copy, since the loader splits paths at
  // spaces.
  [[nodiscard]] std::string preloading(const std::filesystem::path& library) const;
  [[nodiscard]] Finished run(Words arguments) const { return start(std::move(arguments))->wait(); }
  // Throws unless the command succeeds. Returns its stdout.
  std::string ok(const Words& arguments) const;
  void up(Words flags = {}) const;

  [[nodiscard]] GridStatus status() const;
  [[nodiscard]] GridStatus::Peer peer(int number) const { return status().peers.at(number - 1); }
  [[nodiscard]] Grid connect(ConnectOptions options = {.on_notice = {}}) const;

 private:
  Scratch files_;
};

// Sends SIGKILL, and waits until the process has gone.
void kill_now(pid_t pid);

}  // namespace warmgrid::test
