// Starts worker processes, under bubblewrap where it works.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "protocol/files.hpp"

namespace warmgrid::peer {

// A worker process, which is killed with its descendants when this goes.
class Child {
 public:
  struct Spec {
    std::filesystem::path app;    // the unpacked bundle
    std::string entry;            // the program in it
    std::filesystem::path place;  // the worker's own folder, which holds its shard folder
    bool sandboxed = true;
  };

  // Call it on a thread that lives as long as the peer: a sandbox dies with the thread that started it.
  explicit Child(const Spec& spec);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // None of them blocks. `exit_fd` becomes readable when the process has ended.
  [[nodiscard]] int channel_fd() const { return channel_.get(); }
  [[nodiscard]] int stderr_fd() const { return stderr_.get(); }
  [[nodiscard]] int exit_fd() const { return exit_.get(); }

  void kill();
  // After it has ended: "exited with status 3", "was killed by SIGSEGV".
  std::string reap();
  // What its threads were doing, as wire::Board shows it.
  [[nodiscard]] std::vector<std::uint64_t> busy_lines() const;

 private:
  pid_t pid_ = 0;
  bool sandboxed_;
  Fd channel_;
  Fd stderr_;
  Fd board_;
  Fd exit_;
};

// Tries the sandbox out. Returns why it cannot be had, or nothing.
std::string sandbox_problem(const std::filesystem::path& empty_folder);

}  // namespace warmgrid::peer
