// Has the home's router forward a port to this PC, by UPnP, for as long as it lives.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <thread>

namespace warmgrid::peer {

class PortMapping {
 public:
  // Gets the router's port, or 0 and the reason. It is called on another thread, whenever that changes.
  using OnChange = std::function<void(std::uint16_t outer_port, const std::string& problem)>;

  // Its end waits for the router, which can take a few seconds.
  PortMapping(std::uint16_t port, OnChange on_change);

 private:
  std::jthread thread_;
};

}  // namespace warmgrid::peer
