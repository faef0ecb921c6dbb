// The folder in which one seat's files are laid out, each at its own path below a root.
#pragma once

#include <filesystem>
#include <vector>

#include "peer/agent/file_cache.hpp"
#include "peer/sandbox/sandbox.hpp"

namespace warmgrid::peer {

// It blocks on the disk and the network, and removes the folder when it goes.
class Stage {
 public:
  Stage(std::filesystem::path root, FileCache& cache, FileCache::Fetch fetch, std::stop_token stop);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  // Returns what the sandbox is to show.
  std::vector<Child::Mount> lay_out(const pb::JobGrant& grant);

 private:
  [[nodiscard]] std::filesystem::path at(std::string_view path) const { return root_.string().append(path); }
  pb::Tree load(const pb::BlobRef& listing);
  void put_file(const pb::Tree::File& file);

  std::filesystem::path root_;
  FileCache& cache_;
  FileCache::Fetch fetch_;
  std::stop_token stop_;
};

}  // namespace warmgrid::peer
