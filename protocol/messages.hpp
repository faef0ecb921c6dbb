// Small helpers for protobuf messages and the variants that cores use.
#pragma once

#include <string_view>

namespace warmgrid {

template <class Message>
[[nodiscard]] bool parse(Message& message, std::string_view bytes) {
  return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

// For std::visit.
template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

}  // namespace warmgrid
