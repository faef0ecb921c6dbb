// The addresses that this machine has.
#pragma once

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <string>
#include <vector>

namespace warmgrid::link {

inline std::vector<std::string> own_addresses() {
  std::vector<std::string> hosts;
  ifaddrs* all = nullptr;
  if (::getifaddrs(&all) != 0) return hosts;
  for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
    std::array<char, NI_MAXHOST> host{};
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) &&
        ::getnameinfo(each->ifa_addr, family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
                      host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0)
      hosts.emplace_back(host.data());
  }
  ::freeifaddrs(all);
  return hosts;
}

}  // namespace warmgrid::link
