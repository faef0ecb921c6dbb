// Times messages to a transfer server and back.
#pragma once

#include <optional>
#include <stop_token>

#include "protocol/messages/address.hpp"
#include "protocol/transfer/throttle.hpp"
#include "protocol/trust/keys.hpp"

namespace warmgrid::transfer {

struct PingRun {
  std::uint32_t repetitions = 0;
  Duration time{};
};

// Blocks for about a quarter of a second, or three round trips. Throws if the server cannot be reached.
PingRun play_ping_pong(const LinkKeyPair& keys, const link::Endpoint& server, const link::Endpoint& origin,
                       std::uint64_t bytes, Throttle& throttle, const std::stop_token& stop);

}  // namespace warmgrid::transfer
