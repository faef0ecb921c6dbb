// Lets through only frames that the coordinator signed for this peer on this connection, each once.
#pragma once

#include "peer/core/effects/interface.hpp"
#include "protocol/messages/handshake.pb.h"
#include "protocol/messages/messages.hpp"
#include "protocol/messages/peer.pb.h"
#include "protocol/trust/trust.hpp"

namespace warmgrid::peer {

class FrameVerifier {
 public:
  FrameVerifier(const Credentials& credentials, SignatureCheck check)
      : check_(std::move(check)),
        grid_(credentials.grid),
        coordinator_(credentials.coordinator.signing_key),
        self_(credentials.link.key) {}

  void on_welcome(const pb::Welcome& welcome) {
    incarnation_ = welcome.incarnation();
    last_number_ = welcome.last_number();
    last_tree_number_ = 0;
    early_.clear();
  }

  // Returns what is wrong with the frame, or nothing. A tree frame that has come before is cleared.
  [[nodiscard]] std::string_view open(const pb::Signed& sealed, pb::Frame& frame) {
    if (const std::string_view problem = read(sealed, frame); !problem.empty()) return problem;
    if (frame.tree_number() != 0 && is_past(frame)) return frame.Clear(), std::string_view();
    if (frame.number() <= last_number_) return "it is a replay";
    pass(frame);
    return {};
  }

  // A relay may send anything, and a frame ahead of one that comes directly.
  void on_relayed(const pb::Signed& sealed) {
    constexpr std::size_t most_early = 64;
    pb::Frame frame;
    if (early_.size() < most_early && read(sealed, frame).empty() && frame.tree_number() != 0 &&
        !is_excepted(frame))
      early_.emplace(frame.tree_number(), std::move(frame));
  }
  // The next of those whose turn has come.
  std::optional<pb::Frame> take_relayed() {
    while (!early_.empty() && early_.begin()->second.last_tree_number() <= last_tree_number_) {
      pb::Frame frame = std::move(early_.extract(early_.begin()).mapped());
      if (!is_past(frame)) return pass(frame), frame;
    }
    return std::nullopt;
  }
  void forget_relayed() { early_.clear(); }
  [[nodiscard]] bool is_excepted(const pb::Frame& frame) const {
    return std::ranges::count(frame.excepted(), self_.prefix()) > 0;
  }

  [[nodiscard]] bool is_addressed(const pb::Run& run) const {
    return run.to().empty() || run.to() == self_.view();
  }

  [[nodiscard]] bool may_fold(const pb::Run& run) const {
    return std::ranges::count(run.fold().except(), self_.view()) == 0;
  }

 private:
  [[nodiscard]] std::string_view read(const pb::Signed& sealed, pb::Frame& frame) const {
    if (!check_(coordinator_, grid_, Purpose::frame, sealed)) return "the coordinator did not sign it";
    if (!parse(frame, sealed.payload())) return "it is malformed";
    if (frame.incarnation() != incarnation_) return "it is from an earlier run of the coordinator";
    if (!frame.to().empty() && frame.to() != self_.view()) return "it is for another peer";
    return {};
  }
  [[nodiscard]] bool is_past(const pb::Frame& frame) const { return frame.number() <= last_number_; }
  void pass(const pb::Frame& frame) {
    last_number_ = frame.number();
    last_tree_number_ = std::max(frame.tree_number(), frame.last_tree_number());
  }

  SignatureCheck check_;
  SigningKey grid_;
  SigningKey coordinator_;
  LinkKey self_;
  std::string incarnation_;
  std::uint64_t last_number_ = 0;
  std::uint64_t last_tree_number_ = 0;
  std::map<std::uint64_t, pb::Frame> early_;
};

}  // namespace warmgrid::peer
