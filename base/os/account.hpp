// The account that this process runs as.
#pragma once

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <optional>
#include <string>

namespace warmgrid {

struct Account {
  std::string name;
  std::string home;
};

// Empty if the system does not list it, as in some containers. Any thread may call it.
inline std::optional<Account> own_account() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> texts{};
  ::getpwuid_r(::getuid(), &entry, texts.data(), texts.size(), &found);
  if (found == nullptr) return std::nullopt;
  return Account{entry.pw_name, entry.pw_dir};
}

}  // namespace warmgrid
