// What downloads and uploads have in common.
#pragma once

#include <optional>
#include <string>

#include "protocol/transfer/channels.hpp"
#include "protocol/transfer/client.hpp"

namespace warmgrid::transfer {

class Transfer {
 public:
  Transfer() = default;
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  virtual ~Transfer() = default;

  // Sends what the channels have room for. It is called after any news, and every tick, until there is an
  // outcome.
  virtual void advance(Channels& channels, Time now) = 0;

  [[nodiscard]] const std::optional<Outcome>& outcome() const { return outcome_; }
  Outcome take_outcome() { return std::move(*outcome_); }

 protected:
  void end(Outcome outcome) {
    if (!outcome_) outcome_ = std::move(outcome);
  }

  // What a server says is untrusted, and may end up on a terminal.
  static std::string cause_in(std::string_view data) {
    return printable(data.substr(0, limits::error_text_bytes));
  }

 private:
  std::optional<Outcome> outcome_;
};

}  // namespace warmgrid::transfer
