// Trying something that may crash or spin in a child process, to learn whether it is safe.
#pragma once

#include <chrono>
#include <functional>

namespace warmgrid::storage {

// Runs `action` in a forked child. True if it returns, and false if it crashes or uses up `cpu_time`; waiting
// for a slow disk does not count. If it throws, so does this, with the same message.
// The child allocates. Beside other threads that is safe with glibc's allocator, but not with a sanitizer's.
[[nodiscard]] bool survives_in_child(const std::function<void()>& action, std::chrono::seconds cpu_time);

}  // namespace warmgrid::storage
