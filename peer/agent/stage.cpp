#include "peer/agent/stage.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <set>

#include "protocol/errors.hpp"

namespace warmgrid::peer {

Stage::Stage(std::filesystem::path root, FileCache& cache, FileCache::Fetch fetch, std::stop_token stop)
    : root_(std::move(root)), cache_(cache), fetch_(std::move(fetch)), stop_(std::move(stop)) {}

Stage::~Stage() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

pb::Tree Stage::load(const pb::BlobRef& listing) {
  pb::Tree::File file;
  file.set_path("the list of files");
  *file.add_parts() = listing;
  cache_.link(file, at("/.listing"), fetch_, stop_);
  const std::string bytes = read_file(at("/.listing"), limits::blob_bytes);
  ::unlink(at("/.listing").c_str());
  return read_tree(bytes);
}

void Stage::put_file(const pb::Tree::File& file) {
  if (stop_.stop_requested()) fail("it was stopped");
  if (!file.parts().empty()) return cache_.link(file, at(file.path()), fetch_, stop_);
  const Fd out = open_file(at(file.path()), O_WRONLY | O_CREAT | O_EXCL, file.executable() ? 0700 : 0600);
  write_all(out.get(), file.head(), printable(file.path()));
}

// Links are made last, so that nothing is written, or shown, through one.
std::vector<Child::Mount> Stage::lay_out(const pb::JobGrant& grant) {
  using File = pb::Tree::File;
  make_private_folder(at(kit_folder));
  std::vector<pb::Tree> trees;
  for (const pb::BlobRef& listing : grant.trees()) trees.push_back(load(listing));
  File orders;
  orders.set_path(std::string(kit_folder) + "/orders");
  orders.set_head(grant.orders());
  put_file(orders);

  std::set<Child::Mount> mounts{{std::string(kit_folder)}};
  for (const pb::Tree& tree : trees) {
    for (const File& file : tree.files()) {
      std::filesystem::create_directories(file.kind() == File::FOLDER ? at(file.path())
                                                                      : at(file.path()).parent_path());
      if (file.kind() == File::PLAIN) put_file(file);
    }
    for (const std::string& path : tree.mounts()) mounts.insert({path});
  }
  for (const Child::Mount& mount : mounts) {
    if (!std::filesystem::exists(at(mount.path))) std::filesystem::create_directories(at(mount.path));
  }
  for (const pb::Tree& tree : trees) {
    for (const File& file : tree.files()) {
      if (file.kind() == File::LINK && ::symlink(file.head().c_str(), at(file.path()).c_str()) != 0)
        fail_errno("cannot make {}", printable(file.path()));
    }
  }
  return {mounts.begin(), mounts.end()};
}

}  // namespace warmgrid::peer
