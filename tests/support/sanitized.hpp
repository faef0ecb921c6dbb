// For the few tests that count what a sanitizer also uses: memory, page faults, wake-ups and descriptors.
#pragma once

namespace warmgrid::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

}  // namespace warmgrid::test
