// The other peers that this one may dial: only at an address that each has signed as its own.
#pragma once

#include <unordered_map>

#include "peer/core/effects/interface.hpp"
#include "protocol/messages/host_kind.hpp"
#include "protocol/messages/messages.hpp"
#include "protocol/trust/trust.hpp"

namespace warmgrid::peer {

class AddressBook {
 public:
  AddressBook(const SigningKey& grid, SignatureCheck check) : grid_(grid), check_(std::move(check)) {}

  // Another PC's loopback address would lead to this one's own services.
  void start_over(bool beside_coordinator) {
    endpoints_.clear();
    allows_loopback_ = beside_coordinator;
  }

  void add(const pb::Change::Introduce& introduce, const RevocationSet& revoked) {
    const auto peer = verify_chain(grid_, introduce.peer());
    pb::PeerAddress address;
    if (!peer || peer->role != pb::ROLE_PEER || revoked.contains(peer->signing_key) ||
        !check_(peer->signing_key, grid_, Purpose::address, introduce.address()) ||
        !parse(address, introduce.address().payload()))
      return;
    const HostKind kind = kind_of_host(address.host());
    if (kind < HostKind::loopback || (kind == HostKind::loopback && allows_loopback_))
      endpoints_[peer->link_key] = {{address.host(), static_cast<std::uint16_t>(address.port())},
                                    peer->link_key};
  }

  [[nodiscard]] const link::Endpoint* find(std::string_view link_key) const {
    const auto found = endpoints_.find(LinkKey::from(link_key).value_or(LinkKey{}));
    return found == endpoints_.end() ? nullptr : &found->second;
  }

  [[nodiscard]] std::vector<link::Endpoint> holders_in(const pb::Change::Fetch& fetch) const {
    std::vector<link::Endpoint> holders;
    for (const std::string& key : fetch.sources()) {
      if (const link::Endpoint* holder = find(key)) holders.push_back(*holder);
    }
    return holders;
  }

 private:
  SigningKey grid_;
  SignatureCheck check_;
  bool allows_loopback_ = false;
  std::unordered_map<LinkKey, link::Endpoint> endpoints_;
};

}  // namespace warmgrid::peer
