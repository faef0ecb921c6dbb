// Starting and stopping the coordinator and the peers that run from the user's home folder.
#pragma once

#include "protocol/files.hpp"
#include "protocol/home.hpp"

namespace warmgrid::cli {

// Two commands on one home take turns.
[[nodiscard]] Fd lock_home(const Home& home);

// With the home locked. Returns how many processes were running.
std::size_t stop_grid(const Home& home);

}  // namespace warmgrid::cli
