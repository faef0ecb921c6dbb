// Shorthands that format and throw a warmgrid::Error.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "warmgrid/error.hpp"

namespace warmgrid {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Error::Kind::failed, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Error::Kind::input, fmt::format(format, std::forward<Args>(args)...));
}

// Appends the meaning of errno to the message.
template <class... Args>
[[noreturn]] void fail_errno(fmt::format_string<Args...> format, Args&&... args) {
  const std::string cause = std::generic_category().message(errno);
  fail("{}: {}", fmt::format(format, std::forward<Args>(args)...), cause);
}

}  // namespace warmgrid
