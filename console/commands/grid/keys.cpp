// `warmgrid invite`, `login` and `keys`.
#include <fmt/chrono.h>
#include <unistd.h>

#include "base/os/account.hpp"
#include "console/commands/grid/founding.hpp"
#include "console/commands/grid/keys.hpp"
#include "console/commands/grid/local_grid.hpp"
#include "console/support/daemon.hpp"
#include "console/support/sessions.hpp"
#include "console/support/terminal.hpp"
#include "protocol/host/key_files.hpp"
#include "protocol/link/enrolment.hpp"
#include "protocol/trust/invitation.hpp"

namespace warmgrid::cli {
namespace {

using client::Session;
constexpr std::chrono::seconds call_patience{30};
using Key = pb::Reply::Keys::Key;

pb::Reply::Keys ask_keys(Session& admin) {
  pb::Call call;
  call.set_keys(true);
  pb::Reply::Keys keys = admin.call(std::move(call)).wait_for(call_patience).keys();
  std::sort(keys.mutable_keys()->pointer_begin(), keys.mutable_keys()->pointer_end(),
            [](const Key* a, const Key* b) {
              return std::tuple(a->role(), a->name(), a->signing_key()) <
                     std::tuple(b->role(), b->name(), b->signing_key());
            });
  return keys;
}

std::string id_of(const Key& key) { return to_hex(key.signing_key().substr(0, short_id_bytes)); }

// "ROLE_PEER_INVITATION" gives "peer-invitation".
std::string role_of(const Key& key) {
  std::string role = pb::Role_IsValid(key.role()) ? pb::Role_Name(key.role()).substr(5) : "unknown";
  for (char& c : role) c = c == '_' ? '-' : static_cast<char>(std::tolower(c));
  return role;
}

std::string date_of(std::int64_t unix_time) {
  return fmt::format("{:%Y-%m-%d %H:%M:%S} UTC", fmt::gmtime(static_cast<std::time_t>(unix_time)));
}

std::string terms_of(const Key& key) {
  if (key.expires() == 0) return {};
  return fmt::format("used {} of {}, until {}", key.uses(), key.most_uses(), date_of(key.expires()));
}

void revoke_key(Session& admin, const pb::Reply::Keys& keys, const SigningKey& key) {
  RevocationSet known(admin.credentials().grid);
  known.add_valid(keys.revocations());
  Revoked list = known.revoked();
  ++list.number;
  list.keys.insert(key);
  pb::Call call;
  *call.mutable_revoke() = sign_revocations(admin.credentials(), list);
  admin.call(std::move(call)).wait_for(call_patience);
}

const Key& key_named(const pb::Reply::Keys& keys, const std::string& which, pb::Role role) {
  std::vector<const Key*> named;
  const bool by_id = role == pb::ROLE_NONE && std::ranges::count(keys.keys(), which, id_of) > 0;
  for (const Key& key : keys.keys()) {
    if (role != pb::ROLE_NONE && key.role() != role) continue;
    if (key.state() != "revoked" && (by_id ? id_of(key) : key.name()) == which) named.push_back(&key);
  }
  if (named.empty())
    fail_input("no key in force has the name or id \"{}\"; `warmgrid keys ls` lists them", printable(which));
  if (named.size() > 1)
    fail_input("{} are named \"{}\"; give an id from `warmgrid keys ls`", count_of(named.size(), "key"),
               printable(which));
  return *named[0];
}

Credentials next_admin(const Home& home, const Credentials& before) {
  pb::Credentials root = load_root(home, before.grid).stored;
  *root.mutable_coordinator() = before.stored.coordinator();
  root.set_address(before.stored.address());
  *root.mutable_coordinators() = before.stored.coordinators();
  return issue(Credentials(root), pb::ROLE_ADMIN, before.self.name);
}

// A backup from before a rotation has the old admin key, which the peers then report as revoked.
int replace_revoked_admin(const Home& home) {
  {
    const Fd lock = lock_home(home);
    const Credentials next = next_admin(home, load_credentials(home.admin_key()));
    Credentials coordinator = load_credentials(home.coordinator_key());
    *coordinator.stored.mutable_founder() = next.stored.chain();
    save_credentials(home.coordinator_key(), coordinator);
    save_credentials(home.admin_key(), next);
    stop_all({Daemon(home.coordinator())});
  }
  say("The admin has a new key, in place of the one that was revoked.");
  return after_change("the admin has a new key", [] { return up({}); });
}

}  // namespace

Invitation make_invitation(Session& session, const InviteArguments& arguments) {
  if (session.credentials().self.role != pb::ROLE_ADMIN) fail("only an admin may invite");
  if (arguments.expires < std::chrono::seconds(1)) fail_input("--expires is at least 1s");
  if (session.credentials().stored.address().empty()) {
    fail_input(
        "this grid is local, and other PCs cannot reach it; make one that they can with `warmgrid init "
        "HOST`, in a new WARMGRID_HOME");
  }
  const bool for_peer = arguments.role == "peer";
  const bool for_cluster = arguments.role == "coordinator";
  if (arguments.is_witness && !for_cluster) fail_input("--witness is for `warmgrid invite coordinator`");
  const std::string whom = arguments.is_witness ? "witness"
                           : for_cluster        ? "standby"
                           : for_peer           ? "PC"
                                                : "user";
  if (for_cluster && arguments.uses != 1)
    fail_input("each coordinator needs an invitation of its own; leave out --uses");
  const pb::Role role = arguments.is_witness ? pb::ROLE_WITNESS_INVITATION
                        : for_cluster        ? pb::ROLE_COORDINATOR_INVITATION
                                             : invitation_for(for_peer ? pb::ROLE_PEER : pb::ROLE_USER);
  const std::int64_t expires =
      std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() + arguments.expires);
  const Credentials invitation = issue(session.credentials(), role,
                                       !arguments.label.empty() ? arguments.label
                                       : for_cluster            ? whom
                                                                : arguments.role + "s",
                                       fill_random, {expires, arguments.uses});
  pb::Call call;
  *call.mutable_admit() = invitation.stored.chain();
  session.call(std::move(call)).wait_for(call_patience);
  const char* command = for_cluster ? "warmgrid coordinator join"
                        : for_peer  ? "warmgrid-peer join"
                                    : "warmgrid login";
  return {invitation_text(invitation), command,
          fmt::format("This secret lets in {} until {}. Give it to `{}`.", count_of(arguments.uses, whom),
                      date_of(expires), command)};
}

std::chrono::milliseconds parse_lifetime(const std::string& text) {
  const std::chrono::milliseconds lifetime = parse_duration(text);
  if (text.find_first_not_of("0123456789. ") == std::string::npos)
    fail_input(R"("{0}" has no unit; write {0}d for days, {0}h for hours or {0}s for seconds)",
               trimmed(text));
  return lifetime;
}

int invite(const InviteArguments& arguments) {
  const Invitation invitation = make_invitation(*open_as_admin(), arguments);
  print(invitation.secret + '\n');
  say(invitation.terms);
  return 0;
}

int login(const std::string& invitation, std::string name) {
  const Home home = Home::find();
  if (std::filesystem::exists(home.user_key())) {
    fail_input("you have a key already, in {}; remove it, or set WARMGRID_HOME to another folder",
               home.user_key().string());
  }
  if (name.empty()) name = own_account().value_or(Account{"user"}).name;
  const Credentials user = link::enrol(invitation, pb::ROLE_USER, name, home.user_key());
  say(fmt::format("You are {} on the grid at {}. Try `warmgrid status`.", name, user.stored.address()));
  return 0;
}

Json keys_json(Session& admin) {
  Json list = Json::array();
  const pb::Reply::Keys keys = ask_keys(admin);
  for (const Key& key : keys.keys()) {
    list.push_back({{"id", id_of(key)},
                    {"role", role_of(key)},
                    {"name", key.name()},
                    {"state", key.state()},
                    {"terms", terms_of(key)}});
    if (key.expires() != 0)
      list.back().update({{"expires", key.expires()}, {"uses", key.uses()}, {"most_uses", key.most_uses()}});
  }
  return list;
}

int list_keys(bool json) {
  const Json list = keys_json(*open_as_admin());
  std::vector<std::vector<std::string>> rows{{"ID", "ROLE", "NAME", "STATE", ""}};
  for (const Json& key : list)
    rows.push_back({key["id"], key["role"], key["name"], key["state"], key["terms"]});
  if (json)
    print_json(list);
  else
    print(format_table(rows));
  return 0;
}

std::string revocation_warning(const std::string& id) {
  const std::filesystem::path own = Home::find().user_key();
  std::error_code unknown;
  if (!std::filesystem::exists(own, unknown) ||
      to_hex(load_credentials(own).self.signing_key.view().substr(0, short_id_bytes)) != id)
    return {};
  return "This is your own user key. Your drivers and jobs end with it, and your datasets lose their owner.";
}

std::string revoke_named(Session& admin, const std::string& which, pb::Role role) {
  const pb::Reply::Keys keys = ask_keys(admin);
  const Key& named = key_named(keys, which, role);
  const SigningKey key = SigningKey::from(named.signing_key()).value();
  if (key == admin.credentials().self.signing_key)
    fail_input("that is your own admin key; `warmgrid keys rotate admin` replaces it");
  revoke_key(admin, keys, key);
  return fmt::format("Revoked the {} {} ({}).", role_of(named), named.name(), id_of(named));
}

int revoke(const std::string& which) {
  const auto admin = open_as_admin();
  if (const std::string warning =
          revocation_warning(id_of(key_named(ask_keys(*admin), which, pb::ROLE_NONE)));
      !warning.empty()) {
    say("warning: " + warning);
    if (::isatty(STDIN_FILENO) != 0 && ::isatty(STDERR_FILENO) != 0) {
      say("Revoke it? Type y or n.");
      if (std::tolower(std::getchar()) != 'y') fail("nothing was revoked");
    }
  }
  say(revoke_named(*admin, which));
  return 0;
}

// The new key is enrolled and saved before the old one is revoked, so a failure halfway locks nobody out.
int rotate_admin() {
  const Home home = Home::find();
  std::shared_ptr<Session> before;
  try {
    before = open_as_admin();
  } catch (const Error& error) {
    if (is_founded(home) && std::string_view(error.what()).ends_with("this key is revoked"))
      return replace_revoked_admin(home);
    throw;
  }
  const Credentials next = next_admin(home, before->credentials());
  pb::Call call;
  *call.mutable_admit() = next.stored.chain();
  before->call(std::move(call)).wait();
  save_credentials(home.admin_key(), next);
  after_change("the admin has a new key, and the old one is yet to be revoked", [&] {
    const auto admin = open_as_admin();
    revoke_key(*admin, ask_keys(*admin), before->credentials().self.signing_key);
  });
  say("The admin has a new key, and the old one is revoked. Its invitations stay good: check `warmgrid keys "
      "ls` for keys that you do "
      "not know.");
  return 0;
}

}  // namespace warmgrid::cli
