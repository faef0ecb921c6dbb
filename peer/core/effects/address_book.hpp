// The other peers that this one may dial: only at an address that each has signed as its own.
#pragma once

#include <arpa/inet.h>

#include <unordered_map>

#include "peer/core/effects/interface.hpp"
#include "protocol/messages/messages.hpp"
#include "protocol/trust/trust.hpp"

namespace warmgrid::peer {

enum class HostKind { global, private_network, loopback, forbidden };

// Names, and addresses that are no single other machine's, are forbidden.
inline HostKind kind_of_host(const std::string& host) {
  std::array<unsigned char, 16> bytes{};
  if (host.find('\0') != std::string::npos) return HostKind::forbidden;
  if (::inet_pton(AF_INET, host.c_str(), bytes.data()) == 1) {
    if (bytes[0] == 0 || bytes[0] >= 224 || (bytes[0] == 169 && bytes[1] == 254)) return HostKind::forbidden;
    const bool is_private = bytes[0] == 10 || (bytes[0] == 172 && bytes[1] >> 4 == 1) ||
                            (bytes[0] == 192 && bytes[1] == 168) || (bytes[0] == 100 && bytes[1] >> 6 == 1);
    return bytes[0] == 127 ? HostKind::loopback : is_private ? HostKind::private_network : HostKind::global;
  }
  if (host == "::1") return HostKind::loopback;
  const bool is_routed =
      ::inet_pton(AF_INET6, host.c_str(), bytes.data()) == 1 && bytes[0] != 0 && bytes[0] < 0xfe;
  return !is_routed ? HostKind::forbidden : bytes[0] >= 0xfc ? HostKind::private_network : HostKind::global;
}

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
