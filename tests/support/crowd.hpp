// Many peers in one process: real cores on real connections, with no disk and no workers behind them.
#pragma once

#include <filesystem>
#include <memory>

namespace warmgrid::test {

class Crowd {
 public:
  // They join the local grid in `home` as crowd-N, counting from `first`. Given a budget, they claim to hold
  // the shards that they are sent, and answer every task at once with nothing.
  Crowd(const std::filesystem::path& home, std::size_t peers, std::uint64_t budget = 0,
        std::size_t first = 0);
  ~Crowd();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace warmgrid::test
