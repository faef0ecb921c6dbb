// A backup folder: a home with a coordinator's keys, catalog and blobs, and no root key.
#pragma once

#include "protocol/home.hpp"

namespace warmgrid::cli {

class Backup {
 public:
  // `folder` must be new or empty.
  Backup(const Home& home, const std::filesystem::path& folder);
  Backup(const Backup&) = delete;
  Backup& operator=(const Backup&) = delete;
  // Removes what it has written, unless that is sealed.
  ~Backup();

  [[nodiscard]] const Home& copy() const { return copy_; }
  // While the coordinator is stopped. It is quick, since the blobs only get a second name.
  void take_records() const;
  // The coordinator may run again.
  void take_blobs() const;
  // Only a sealed backup can be restored.
  void seal();

 private:
  Home home_;
  std::filesystem::path folder_;
  Home copy_;
  std::filesystem::path links_;
  bool is_sealed_ = false;
};

// Throws unless the home has neither a grid nor keys.
void restore_backup(const std::filesystem::path& folder, const Home& home);

}  // namespace warmgrid::cli
