// Where a user's keys and local grid are kept.
#pragma once

#include <filesystem>

namespace warmgrid::client {

struct Home {
  // `folder`, or else $WARMGRID_HOME, or else the XDG folders.
  static Home find(const std::filesystem::path& folder = {});

  [[nodiscard]] std::filesystem::path root_key() const { return keys / "root.key"; }
  [[nodiscard]] std::filesystem::path admin_key() const { return keys / "admin.key"; }
  [[nodiscard]] std::filesystem::path user_key() const { return keys / "user.key"; }
  [[nodiscard]] std::filesystem::path coordinator() const { return grid / "coordinator"; }
  [[nodiscard]] std::filesystem::path address_file() const { return coordinator() / "address"; }

  std::filesystem::path keys;
  std::filesystem::path grid;
};

}  // namespace warmgrid::client
