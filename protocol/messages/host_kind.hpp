// Tells apart the addresses that a member may be asked to dial.
#pragma once

#include <arpa/inet.h>

#include <array>
#include <string>

namespace warmgrid {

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

}  // namespace warmgrid
