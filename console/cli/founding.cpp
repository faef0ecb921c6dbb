#include "console/cli/founding.hpp"

#include "protocol/errors.hpp"
#include "protocol/files.hpp"

namespace warmgrid::cli {
namespace {
namespace fs = std::filesystem;

constexpr int most_retired_keys = 8;

fs::path coordinator_key(const Home& home) { return home.coordinator() / "coordinator.key"; }

}  // namespace

bool is_founded(const Home& home) { return fs::exists(coordinator_key(home)); }

// The coordinator's key is written last, so a founding that was cut short is simply done again.
void found(const Home& home, const std::optional<link::Address>& address) {
  if (fs::exists(home.coordinator() / "catalog.lmdb")) {
    fail("{} is missing; restore it, or remove {} to start anew", coordinator_key(home).string(),
         home.grid.string());
  }
  if (fs::exists(home.user_key()) && !load_credentials(home.user_key()).stored.address().empty()) {
    fail_input("{} is your key to another grid; set WARMGRID_HOME to another folder for a grid of your own",
               home.user_key().string());
  }
  make_private_folder(home.keys);
  make_private_folder(home.coordinator());
  Founders founders = found_grid();
  if (address) {
    for (Credentials* keys : {&founders.root, &founders.admin, &founders.coordinator})
      keys->stored.set_address(address->str());
    founders.coordinator.stored.set_transfer_port(address->port + 1);
  }
  save_credentials(home.root_key(), founders.root);
  save_credentials(home.admin_key(), founders.admin);
  fs::remove(home.user_key());
  save_credentials(coordinator_key(home), founders.coordinator);
}

Credentials load_root(const Home& home, const SigningKey& grid) {
  if (!fs::exists(home.root_key()))
    fail_input("a rotation needs the grid's root key; put it back as {}", home.root_key().string());
  Credentials root = load_credentials(home.root_key());
  if (root.signer.key() != grid) fail_input("{} is not the root key of this grid", home.root_key().string());
  return root;
}

link::Address replace_coordinator_key(const Home& home, std::uint16_t port) {
  pb::Credentials old = load_credentials(coordinator_key(home)).stored;
  const Credentials old_keys(old);
  const Credentials issued = issue(load_root(home, old_keys.grid), pb::ROLE_COORDINATOR, "coordinator",
                                   fill_random, {.serial = old_keys.self.terms.serial + 1});
  pb::Successor successor;
  *successor.mutable_coordinator() = issued.stored.chain();
  successor.set_port(port);

  pb::Credentials next = follow(old_keys, successor).stored;
  *next.mutable_chain() = issued.stored.chain();
  next.set_signing_seed(issued.stored.signing_seed());
  next.set_link_secret(issued.stored.link_secret());
  old.clear_retired();
  *next.add_retired() = old;
  if (next.retired_size() > most_retired_keys) next.mutable_retired()->DeleteSubrange(0, 1);
  save_credentials(coordinator_key(home), Credentials(next));

  // These find the coordinator through its address file, and so never pass the old key's endpoint.
  std::vector<fs::path> members{home.admin_key(), home.user_key()};
  for (const auto& entry : fs::directory_iterator(home.grid)) members.push_back(entry.path() / "peer.key");
  for (const fs::path& file : members) {
    if (std::error_code ignored; fs::exists(file, ignored))
      save_credentials(file, follow(load_credentials(file), successor));
  }
  return link::Address::parse(next.address());
}

}  // namespace warmgrid::cli
