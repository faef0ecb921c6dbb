// The one app of a simulated grid. Its answers can be foreseen, so every one can be checked.
#pragma once

#include <cstring>
#include <set>

#include "protocol/messages/ids.hpp"
#include "sim/world/random.hpp"

namespace warmgrid::sim {

// A round's parameters, which may be followed by padding.
struct Order {
  static constexpr ShardIndex no_poison = ~ShardIndex{0};

  std::uint64_t salt = 0;
  std::uint64_t task_micros = 0;  // on a peer of speed 1
  std::uint32_t result_bytes = 8;
  ShardIndex poison = no_poison;  // this shard's task crashes its worker

  [[nodiscard]] std::string bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
  static Order from(std::string_view bytes) {
    Order order;
    std::memcpy(static_cast<void*>(&order), bytes.data(), std::min(bytes.size(), sizeof order));
    return order;
  }

  // It depends on all that the worker is told of the shard, so no mix-up can give the right one.
  [[nodiscard]] std::string answer(const Hash& blob, ShardIndex index, std::uint64_t first_row) const {
    const std::uint64_t value = mix(mix(mix(salt, blob.prefix()), index), first_row);
    std::string result(reinterpret_cast<const char*>(&value), sizeof value);
    result.resize(std::max<std::size_t>(result_bytes, sizeof value));
    return result;
  }
};

// It is not associative, so only the one right tree gives the right answer.
inline std::string joined(std::string left, const std::string& right) {
  const std::uint64_t value = mix(Order::from(left).salt, Order::from(right).salt);
  std::memcpy(left.data(), &value, sizeof value);
  return left;
}

// A shard's state starts as its index, and update i has i for its salt.
inline std::uint64_t updated(std::uint64_t value, std::uint64_t salt) { return 31 * value + salt; }
inline std::string state_bytes(std::uint64_t value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string state_after(std::uint64_t updates, ShardIndex shard,
                               const std::set<std::uint64_t>& skipped = {}) {
  std::uint64_t value = shard;
  for (std::uint64_t salt = 1; salt <= updates; ++salt)
    value = skipped.contains(salt) ? value : updated(value, salt);
  return state_bytes(value);
}

}  // namespace warmgrid::sim
