#include "client/shipping/file_selection.hpp"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <span>
#include <sstream>

#include <fmt/format.h>
#include <optional>
#include "base/errors.hpp"
#include "base/os/account.hpp"
#include "base/os/files.hpp"
#include "client/shipping/variables.hpp"
#include "protocol/jobs/tree.hpp"
#include "protocol/trust/invitation.hpp"

namespace warmgrid::shipping {
namespace {

namespace fs = std::filesystem;
using Parts = std::span<const std::string>;

std::vector<std::string> parts_of(const std::string& path) {
  std::vector<std::string> parts;
  std::istringstream text(path);
  for (std::string part; std::getline(text, part, '/');) {
    if (!part.empty() && part != "." && (part != "**" || parts.empty() || parts.back() != part))
      parts.push_back(part);
  }
  return parts;
}

// Only the latest "**" is ever stretched: trying each of them would take exponential time.
bool matches(Parts pattern, Parts path) {
  std::optional<std::pair<Parts, Parts>> stretched;
  while (!path.empty()) {
    if (!pattern.empty() && pattern[0] == "**") {
      if (pattern.size() == 1) return true;
      stretched.emplace(pattern = pattern.subspan(1), path);
    } else if (!pattern.empty() && ::fnmatch(pattern[0].c_str(), path[0].c_str(), 0) == 0) {
      pattern = pattern.subspan(1);
      path = path.subspan(1);
    } else if (stretched) {
      pattern = stretched->first;
      path = stretched->second = stretched->second.subspan(1);
    } else {
      return false;
    }
  }
  return pattern.empty();
}

bool holds_a_home(const fs::path& folder) {
  const std::optional<Account> account = own_account();
  std::error_code unknown;
  for (const char* home :
       {static_cast<const char*>(std::getenv("HOME")), account ? account->home.c_str() : ""}) {
    if (home != nullptr && *home == '/' &&
        is_within(fs::weakly_canonical(home, unknown).string(), folder.string()))
      return true;
  }
  return folder == "/home" || folder.parent_path() == "/home";
}

// For files that go only because a script names them. A script goes with all that is in it.
bool holds_a_secret(const fs::path& path) {
  std::string start(64 * KiB, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  if (start.find("PRIVATE KEY-----") != std::string::npos) return true;
  const std::set<fs::path> settings{"",      ".json", ".conf", ".cfg", ".cnf",       ".ini",
                                    ".yaml", ".yml",  ".toml", ".env", ".properties"};
  if (start.starts_with("#!") ||
      (!has_hidden_step(path) && (!settings.contains(path.extension()) || start.size() == 64 * KiB)))
    return false;
  // A bare password or token.
  if (std::istringstream text(start); path.filename().string().starts_with('.')) {
    std::string word;
    if (text >> word && word.size() >= 6 &&
        std::ranges::any_of(word, [](unsigned char c) { return std::isalpha(c) != 0; }) && !(text >> word))
      return true;
  }
  std::erase_if(start, [](char c) { return c == '"' || c == '\'' || c == ' '; });
  std::ranges::replace(start, ':', '=');
  return !blank_secrets(start).empty();
}

class Selector {
 public:
  Selector(const fs::path& folder, const std::set<std::string>& elsewhere, std::uint64_t most_bytes)
      : folder_(folder),
        elsewhere_(elsewhere),
        most_bytes_(most_bytes),
        rules_(IgnoreRules::of_folder(folder)) {}

  void walk(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::directory_entry> entries(fs::directory_iterator(folder, error), {});
    if (error)
      selection.warnings.push_back(fmt::format("{} stays here: {}", folder.string(), error.message()));
    std::sort(entries.begin(), entries.end());
    for (const fs::directory_entry& entry : entries) {
      if (!is_shareable(entry))
        ++selection.left_behind;
      else if (add(entry) && !entry.is_symlink() && entry.is_directory())
        walk(entry.path());
    }
  }

  // From a home folder only plain files go, and from others also what is hidden.
  void add_named(const std::string& word) {
    fs::path path = (folder_ / word).lexically_normal();
    if (!path.has_filename()) path = path.parent_path();
    std::error_code unknown;
    const fs::directory_entry entry(path, unknown);
    if (unknown || path == folder_ || !is_within(path.string(), folder_.string()) ||
        (selection.only_named ? entry.is_symlink() || !entry.is_regular_file()
                              : !has_hidden_step(path.lexically_relative(folder_))))
      return;
    for (fs::path step = path; step != folder_; step = step.parent_path()) {
      if ((step != path && fs::is_symlink(step, unknown)) || elsewhere_.contains(step)) return;
      if (is_shareable(fs::directory_entry(step, unknown), !selection.only_named)) continue;
      if (is_secret_name(step.filename()) && entry.is_regular_file()) keep_secret(path);
      return;
    }
    is_checking_ = !selection.only_named;
    if (add(entry) && !entry.is_symlink() && entry.is_directory()) walk(path);
  }

  // Its folder is the root, where links are followed.
  void add_outside(const fs::path& path, bool with_all_in_it, int depth = 0) {
    constexpr int most_depth = 32;
    std::error_code unknown;
    const fs::path real = fs::canonical(path, unknown);
    const bool is_folder = fs::is_directory(real, unknown);
    if (unknown || !is_mountable(real.string()) || !is_mountable(path.string()) || has_hidden_step(real) ||
        (is_folder && (!with_all_in_it || is_personal(real))))
      return;
    const IgnoreRules rules = IgnoreRules::above(real);
    for (fs::path step = real; step.has_relative_path(); step = step.parent_path()) {
      const fs::directory_entry entry(step, unknown);
      if (elsewhere_.contains(step) || rules.ignores(step, entry.is_directory()) || !is_shareable(entry) ||
          is_secret_name(step.filename()))
        return;
    }
    is_checking_ = true;
    if (!is_folder) return void(add(fs::directory_entry(path), true));
    for (const fs::directory_entry& entry : fs::directory_iterator(path, unknown))
      add_outside(entry.path(), depth < most_depth, depth + 1);
  }

  Selection selection;

 private:
  // A grid's own folder holds its keys.
  [[nodiscard]] bool is_shareable(const fs::directory_entry& entry, bool is_named = false) const {
    const bool is_folder = !entry.is_symlink() && entry.is_directory();
    const auto holds = [&](const char* name) { return ::access((entry.path() / name).c_str(), F_OK) == 0; };
    const std::string name = entry.path().filename();
    return (!name.starts_with('.') || (is_named && !is_secret_name(name))) &&
           !rules_.ignores(entry.path().lexically_relative(folder_), is_folder) &&
           !(is_folder && (holds("user.key") || holds("keys/user.key") || holds("peer.key") ||
                           holds("coordinator.key"))) &&
           !is_key_file(entry.path().filename().string());
  }

  void keep_secret(const fs::path& path) {
    selection.warnings.push_back(path.string() + " stays here: it seems to hold a secret");
  }

  // Tools that submit jobs remove files meanwhile.
  bool add(const fs::directory_entry& entry, bool follows_link = false) {
    const fs::path& path = entry.path();
    std::error_code gone;
    if (elsewhere_.contains(path) || !added_.insert(path).second) return false;
    if (entry.is_symlink() && !follows_link) {
      const fs::path target = (path.parent_path() / fs::read_symlink(path, gone)).lexically_normal();
      if (!is_within(target.string(), folder_.string()) && !elsewhere_.contains(target) &&
          is_mountable(target.string()))
        selection.warnings.push_back(
            fmt::format("{} is a link to {}, which stays here", path.string(), target.string()));
    } else if (entry.is_regular_file()) {
      const std::uintmax_t size = entry.file_size(gone);
      if (gone) return false;
      if (is_checking_ && holds_a_secret(path)) return keep_secret(path), false;
      if (::access(path.c_str(), R_OK) != 0) {
        selection.warnings.push_back(path.string() + " stays here: it cannot be read");
        return false;
      }
      if (file_holds_an_invitation(path)) {
        selection.warnings.push_back(path.string() + " stays here: it holds an invitation");
        return false;
      }
      ++selection.files;
      selection.bytes += size;
      largest_ = std::max(largest_, {size, path});
    } else if (!entry.is_directory()) {
      return false;
    }
    selection.entries.push_back(entry);
    if (selection.entries.size() > limits::files_per_job)
      fail_input("{} has more than {} files, which is the limit for a job; list some in {}",
                 printable(folder_.string()), limits::files_per_job, ignore_file);
    if (selection.bytes > most_bytes_) {
      fail_input(
          "{} has more than the {} that may go with a job, such as {} with {}; list some in {}, `warmgrid "
          "put` them as a dataset for --data, or set WARMGRID_SEND_LIMIT",
          printable(folder_.string()), format_size(most_bytes_),
          printable(largest_.second.lexically_relative(folder_).string()), format_size(largest_.first),
          ignore_file);
    }
    return true;
  }

  const fs::path& folder_;
  const std::set<std::string>& elsewhere_;
  std::uint64_t most_bytes_;
  IgnoreRules rules_;
  std::set<fs::path> added_;
  bool is_checking_ = false;  // for secrets
  std::pair<std::uintmax_t, fs::path> largest_;
};

}  // namespace

IgnoreRules::IgnoreRules(std::string_view text) {
  std::string unix_text(text.substr(mark_bytes(text)));
  std::ranges::replace(unix_text, '\r', '\n');
  std::istringstream lines(unix_text);
  for (std::string line; std::getline(lines >> std::ws, line);) {
    line.erase(line.find_last_not_of(" \t") + 1);
    if (line.starts_with('#')) continue;
    const bool takes_back = line.starts_with('!');
    line.erase(0, takes_back ? 1 : 0);
    if (parts_of(line).empty()) continue;
    const bool anchored = line.find('/') < line.size() - 1;
    rules_.push_back({parts_of(anchored ? line : "**/" + line), line.ends_with('/'), takes_back});
  }
}

IgnoreRules IgnoreRules::of_folder(const fs::path& folder) {
  const fs::path file = folder / ignore_file;
  std::error_code unknown;
  if (!fs::exists(fs::symlink_status(file, unknown))) return IgnoreRules("");
  const std::string text = read_file(file, MiB);
  if (text.find('\0') != std::string::npos)
    fail_input("{} is not plain text; save it as UTF-8", printable(file.string()));
  return IgnoreRules(text);
}

IgnoreRules IgnoreRules::above(const fs::path& path) {
  IgnoreRules all("");
  fs::path folder;
  std::vector<std::string> literal_parts;
  for (const fs::path& part : path.parent_path()) {
    folder /= part;
    if (folder.has_relative_path())
      literal_parts.push_back(fmt::format("\\{}", fmt::join(part.string(), "\\")));
    for (Rule& rule : of_folder(folder).rules_) {
      rule.parts.insert(rule.parts.begin(), literal_parts.begin(), literal_parts.end());
      all.rules_.push_back(std::move(rule));
    }
  }
  return all;
}

bool IgnoreRules::ignores(const std::string& path, bool is_folder) const {
  if (rules_.empty()) return false;
  const std::vector<std::string> parts = parts_of(path);
  bool ignored = false;
  for (const Rule& rule : rules_) {
    if ((is_folder || !rule.only_folders) && matches(rule.parts, parts)) ignored = !rule.takes_back;
  }
  return ignored;
}

std::set<fs::path> ignored_in_project(const fs::path& module) {
  const IgnoreRules rules = IgnoreRules::above(module);
  std::error_code unknown;
  for (fs::path path = module; path.has_relative_path(); path = path.parent_path()) {
    if (rules.ignores(path, fs::is_directory(path, unknown))) return {module};
  }
  std::set<fs::path> ignored;
  for (fs::recursive_directory_iterator entry(module, fs::directory_options::skip_permission_denied, unknown),
       end;
       entry != end; ++entry) {
    if (!rules.ignores(entry->path(), entry->is_directory(unknown))) continue;
    ignored.insert(entry->path());
    entry.disable_recursion_pending();
  }
  return ignored;
}

bool is_key_file(std::string_view name) {
  return name.ends_with(".key") &&
         std::set<std::string_view>{"root.key", "admin.key", "user.key", "peer.key", "coordinator.key"}
             .contains(name);
}

bool file_holds_an_invitation(const fs::path& path) {
  std::string bytes(65 * KiB, '\0');  // with room to recognise one that starts at the very end
  std::ifstream file(path, std::ios::binary);
  bytes.resize(file.read(bytes.data(), std::ssize(bytes)).gcount());
  return holds_an_invitation(bytes);
}

void refuse_invitation_in(std::string_view text, std::string_view what) {
  if (holds_an_invitation(text.substr(0, 2 * MiB)))
    fail_input("{} holds an invitation, which volunteers could read and use; take it out", what);
}

bool is_personal(const fs::path& folder) {
  std::error_code unknown;
  const fs::perms rights = fs::status(folder, unknown).permissions();
  return holds_a_home(fs::weakly_canonical(folder, unknown)) ||
         (rights != fs::perms::unknown && (rights & fs::perms::sticky_bit) != fs::perms::none);
}

bool is_secret_name(const std::string& name) {
  const auto patterns = {".git",        ".hg",        ".svn",    ".ssh",     ".gnupg",    ".aws",
                         ".azure",      ".kube",      ".docker", ".config",  ".local",    ".warmgrid*",
                         ".env",        ".env.*",     ".envrc",  ".netrc",   ".pgpass",   ".my.cnf",
                         ".npmrc",      ".pypirc",    ".s3cfg",  ".boto",    ".*history", "*credential*",
                         "*secret*",    "*password*", "*token",  "*token.*", "id_rsa*",   "id_e*sa*",
                         "id_ed25519*", "*.pem",      "*.key",   "*.p12",    "*.keytab"};
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), FNM_CASEFOLD) == 0; });
}

bool has_hidden_step(const fs::path& path) {
  return std::ranges::any_of(path, [](const fs::path& step) {
    return step.string().starts_with('.') && step != "." && step != "..";
  });
}

Selection select_outside_files(const std::vector<std::string>& folders, const std::vector<std::string>& named,
                               const std::set<std::string>& staged, const std::set<std::string>& elsewhere,
                               std::uint64_t most_bytes) {
  constexpr int most_links = 40;
  const auto is_inside = [&](const fs::path& path) {
    return std::ranges::any_of(folders,
                               [&](const std::string& folder) { return is_within(path.string(), folder); });
  };
  // The job has the links that lie in its folders.
  const auto behind_first_link = [&](const fs::path& path) {
    fs::path step;
    std::error_code no_link;
    for (const fs::path& part : path) {
      const fs::path target = fs::read_symlink(step /= part, no_link);
      if (!no_link && is_inside(step))
        return (step.parent_path() / target / path.lexically_relative(step)).lexically_normal();
    }
    return path;
  };
  const fs::path root = "/";
  Selector selector(root, elsewhere, most_bytes);
  for (const std::string& word : named) {
    fs::path path = fs::path(word).lexically_normal();
    for (int links = 0; links < most_links && is_inside(path) && behind_first_link(path) != path; ++links)
      path = behind_first_link(path);
    if (!path.has_filename()) path = path.parent_path();
    const auto holds = [&](const std::string& folder) { return is_within(folder, path.string()); };
    if (is_inside(path) || std::ranges::any_of(folders, holds)) continue;
    Selection& selection = selector.selection;
    const auto before = std::tuple(selection.entries.size(), selection.files, selection.bytes);
    try {
      selector.add_outside(path, staged.contains(word));
    } catch (const Error&) {
      selection.entries.resize(std::get<0>(before));
      std::tie(std::ignore, selection.files, selection.bytes) = before;
      selection.warnings.push_back(path.string() + " stays here: it is over the limits of a job");
    }
  }
  return std::move(selector.selection);
}

Selection select_files(const fs::path& folder, const std::vector<std::string>& named,
                       const std::set<std::string>& elsewhere, std::uint64_t most_bytes) {
  Selector selector(folder, elsewhere, most_bytes);
  selector.selection.only_named = is_personal(folder);
  if (!selector.selection.only_named) selector.walk(folder);
  for (const std::string& word : named) {
    selector.add_named(word);
    std::error_code unknown;
    const std::string path = (folder / word).lexically_normal();
    if (!is_within(path, folder.string()) && is_mountable(path) && !elsewhere.contains(path) &&
        fs::is_regular_file(path, unknown) && ::access(path.c_str(), X_OK) != 0)
      selector.selection.warnings.push_back(word + " is outside the folder, so peers do not see it");
  }
  return std::move(selector.selection);
}

}  // namespace warmgrid::shipping
