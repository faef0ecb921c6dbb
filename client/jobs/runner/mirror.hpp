// Keeps a job's folders alike on its nodes, as far as scripts notice: what has changed goes to another node
// before a task starts there, and comes back when its last task ends.
#pragma once

#include <map>

#include "client/jobs/runner/link.hpp"
#include "client/jobs/runner/seat.hpp"

namespace warmgrid::jobs {

class Mirror {
 public:
  explicit Mirror(const Seat& seat);

  void send_changes(std::uint32_t node, Outlet& out);
  void take(std::uint32_t node, const pb::Relay::FilePiece& piece);

 private:
  using Stamps =
      std::map<std::string, std::pair<std::uint64_t, std::int64_t>>;  // sizes, and times of modification
  [[nodiscard]] Stamps scan() const;
  Stamps& known_to(std::uint32_t node) { return known_.try_emplace(node, first_).first->second; }

  const Seat& seat_;
  Stamps first_;
  std::map<std::uint32_t, Stamps> known_;
};

}  // namespace warmgrid::jobs
