// Runs a loop on the test's own thread until something has happened.
#pragma once

#include <functional>

#include "protocol/link/loop.hpp"
#include "tests/support/scratch.hpp"

namespace warmgrid::test {

// False if `condition` does not hold within a minute.
[[nodiscard]] inline bool run_until(link::Loop& loop, const std::function<bool()>& condition) {
  const Time deadline = Time::clock::now() + 60s;
  link::Timer pause(loop, [&] { loop.stop(); });
  while (!condition()) {
    if (Time::clock::now() > deadline) return false;
    pause.set(Time::clock::now() + 1ms);
    loop.run();
  }
  return true;
}

}  // namespace warmgrid::test
