#include "peer/platform/systemd_service.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include "base/errors.hpp"
#include "base/os/account.hpp"
#include "base/os/files.hpp"
#include "base/os/home.hpp"
#include "base/os/process.hpp"
#include "peer/platform/process_facts.hpp"
#include "protocol/messages/blob.hpp"

namespace warmgrid::peer {
namespace {

constexpr const char* slice_name = "warmgrid.slice";

// One word of ExecStart. systemd expands "$" in arguments only.
std::string unit_word(const std::string& word, bool is_program) {
  if (printable(word) != word || (is_program && word.find_first_of("\"'\\") != std::string::npos)) {
    fail_input("systemd cannot take the path {}; move it to a plainer one", printable(word));
  }
  std::string quoted = "\"";
  for (const char c : word) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (c == '%' || (c == '$' && !is_program)) quoted += c;
    quoted += c;
  }
  return quoted + '"';
}

// One word of a desktop entry's Exec, whose backslashes are read twice.
std::string entry_word(const std::string& word) {
  std::string quoted = "\"";
  for (const char c : word) {
    quoted += c == '%' ? "%" : c == '\\' ? R"(\\\)" : c == '"' || c == '`' || c == '$' ? R"(\\)" : "";
    quoted += c;
  }
  return quoted + '"';
}

// Its complaints go to our stderr.
bool systemctl(std::vector<std::string> words) {
  words.insert(words.begin(), {"systemctl", "--user", "--quiet"});
  return find_program("systemctl") && await_exit(start_process({.words = words})) == 0;
}

}  // namespace

Service::Service(const std::filesystem::path& folder, bool is_usual)
    : folder_(std::filesystem::canonical(folder)),
      name_(is_usual ? "warmgrid-peer.service"
                     : fmt::format("warmgrid-peer-{}.service", hash_of(folder_.string()).hex().substr(0, 8))),
      unit_(xdg_folder("XDG_CONFIG_HOME", ".config") / "systemd/user" / name_) {}

std::filesystem::path Service::menu_entry() const {
  return xdg_folder("XDG_DATA_HOME", ".local/share") / "applications" /
         std::filesystem::path(name_).replace_extension("desktop");
}

void Service::install(const std::filesystem::path& program) const {
  const std::string text =
      fmt::format(R"([Unit]
Description=warmgrid peer

[Service]
ExecStart={} run --dir {} --log {}
Restart=on-failure
RestartSec=30
RestartPreventExitStatus=2
# The agent ends its own workers, after handing their tasks over, and gives each a control group.
KillMode=mixed
Delegate=yes
OOMPolicy=continue
Slice=warmgrid.slice
IOSchedulingClass=best-effort
IOSchedulingPriority=7

[Install]
WantedBy=default.target
)",
                  unit_word(program, true), unit_word(folder_, false), unit_word(folder_ / "log", false));
  const bool was_installed = is_installed();
  std::filesystem::create_directories(unit_.parent_path());
  // A weight counts only among siblings, and those of a slice are the desktop's own slices.
  replace_file(unit_.parent_path() / slice_name,
               "[Unit]\nDescription=warmgrid peers\n\n[Slice]\nCPUWeight=1\n", 0644);
  replace_file(unit_, text, 0644);
  std::filesystem::create_directories(menu_entry().parent_path());
  replace_file(
      menu_entry(),
      fmt::format("[Desktop Entry]\nType=Application\nName=warmgrid\nComment=What this PC does for the grid\n"
                  "Icon=utilities-system-monitor\nCategories=System;\nExec={} page --dir {}\n",
                  entry_word(program), entry_word(folder_)),
      0644);
  if (systemctl({"daemon-reload"}) && systemctl({"enable", name_}) && systemctl({"restart", name_})) return;
  if (!was_installed) remove();
  fail(
      "`systemctl --user` does not work here; log in directly, not through su or sudo, or start "
      "`warmgrid-peer run` another way");
}

void Service::remove() const {
  systemctl({"disable", "--now", name_});
  std::filesystem::remove(unit_.parent_path() / "default.target.wants" / name_);
  std::filesystem::remove(unit_);
  std::filesystem::remove(menu_entry());
  const auto is_a_peers = [](const std::filesystem::path& unit) {
    return unit.filename().string().starts_with("warmgrid-peer");
  };
  if (std::ranges::none_of(kernel_folders(unit_.parent_path()), is_a_peers))
    std::filesystem::remove(unit_.parent_path() / slice_name);
  systemctl({"daemon-reload"});
}

bool Service::lingers() {
  const std::optional<Account> account = own_account();
  std::error_code unknown;
  return account &&
         std::filesystem::exists(std::filesystem::path("/var/lib/systemd/linger") / account->name, unknown);
}

}  // namespace warmgrid::peer
