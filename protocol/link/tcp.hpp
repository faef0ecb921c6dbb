// Plain TCP sockets that do not block.
#pragma once

#include <optional>

#include "base/os/files.hpp"
#include "protocol/link/loop.hpp"
#include "protocol/messages/address.hpp"

namespace warmgrid::link {

// Throws if it cannot bind. The host "*" means every interface.
Fd listen_on(const Address& address);
// It may still be connecting, and is none if that has failed at once. A later socket may share its port.
Fd start_connecting(const Address& numeric, std::uint16_t from_port = 0);

Address local_address(int socket);
Address remote_address(int socket);

// Dials an address from a given port, while the other end dials that port. Each one's router then takes the
// other's packets for answers, and the two attempts become one connection.
class SimultaneousOpen {
 public:
  // `done` is called once, never from here, and may destroy this. It gets no socket after a few seconds.
  SimultaneousOpen(Loop& loop, Address numeric, std::uint16_t from_port, std::function<void(Fd)> done);

 private:
  void attempt();
  void finish(Fd socket);

  Loop& loop_;
  Address address_;
  std::uint16_t from_port_;
  std::function<void(Fd)> done_;
  Fd socket_;
  std::optional<FdWatch> watch_;
  Timer again_{loop_, [this] { attempt(); }};
  Timer give_up_{loop_, [this] { finish({}); }};
};

}  // namespace warmgrid::link
