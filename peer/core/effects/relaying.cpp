#include "peer/core/effects/relaying.hpp"

#include "protocol/messages/limits.hpp"
#include "protocol/messages/messages.hpp"

namespace warmgrid::peer {
namespace {

constexpr std::size_t most_kept_bytes = 32 * KiB;  // beyond which a child sends directly
constexpr std::size_t most_tree_rounds = 4096;

}  // namespace

void Relaying::leave() {
  set_relay(nullptr);
  while (!children_.empty()) set_child(LinkKey(children_.begin()->first), false);
  tree_number_ = sequence_ = sent_bytes_ = 0;
  tree_rounds_.clear();
  sent_.clear();
  news_.Clear();
  gathered_since_ = never;
}

void Relaying::on_welcome(const pb::Welcome& welcome) {
  key_ = Nonce::from(welcome.relay_key()).value_or(Nonce{});
  number_ = welcome.peer_number();
}

void Relaying::set_relay(const link::Endpoint* relay) {
  if (relay == nullptr && !relay_) return;
  relay_ = relay != nullptr ? std::optional(relay->key) : std::nullopt;
  is_attached_ = false;
  out_.add(action::DialRelay{relay != nullptr ? std::optional(*relay) : std::nullopt});
}

void Relaying::set_child(const LinkKey& key, bool is_child) {
  if (is_child == children_.contains(key) || (is_child && children_.size() >= limits::relay_children)) return;
  on(event::ChildLink{key, false});
  is_child ? void(children_[key]) : void(children_.erase(key));
  out_.add(action::AdmitChild{key, is_child});
}

void Relaying::on(const event::RelayLink& link) {
  if (link.relay != relay_ || std::exchange(is_attached_, link.is_open) == link.is_open) return;
  news_.mutable_attachment()->set_relay(link.relay.str());
  news_.mutable_attachment()->set_is_open(link.is_open);
}

void Relaying::on(const event::ChildLink& link) {
  const auto child = children_.find(link.child);
  if (child == children_.end()) return;
  child->second.is_open = link.is_open;
  awaited_ -= std::exchange(child->second.is_awaited, false) ? 1 : 0;
}

void Relaying::pass_down(std::string_view message) {
  if (children_.empty()) return;
  out_.add(action::ToChildren{std::string(message)});
  awaited_ = 0;
  for (auto& [key, child] : children_) awaited_ += (child.is_awaited = child.is_open) ? 1 : 0;
}

// An empty message says that the child has no part in the latest frame.
void Relaying::on(const event::FromChild& message, Time now) {
  const auto found = children_.find(message.child);
  if (found == children_.end()) return;
  Child& child = found->second;
  awaited_ -= std::exchange(child.is_awaited, false) ? 1 : 0;
  pb::Relayed relayed;
  child.bytes += message.bytes.size();
  if (message.bytes.empty() || child.bytes > 2 * most_kept_bytes || !parse(relayed, message.bytes) ||
      relayed.sender() == number_)
    return;
  news_.mutable_relayed()->Add(std::move(relayed));
  gathered_since_ = std::min(gathered_since_, now);
}

void Relaying::on_tree_frame(const pb::Frame& frame, bool is_from_relay, bool has_work) {
  tree_number_ = frame.tree_number();
  const RoundId oldest{frame.oldest_round()};
  for (; !sent_.empty() && sent_.front().last_round < oldest; sent_.pop_front())
    sent_bytes_ -= sent_.front().relayed.message().size();
  while (!tree_rounds_.empty() && (*tree_rounds_.begin() < oldest || tree_rounds_.size() > most_tree_rounds))
    tree_rounds_.erase(tree_rounds_.begin());
  awaits_own_ = has_work;
  if (!is_from_relay && children_.empty()) return;
  for (const pb::Run& run : frame.runs()) tree_rounds_.insert(RoundId{run.round()});
  if (!has_work) spare_relay_the_wait();
}

void Relaying::spare_relay_the_wait() {
  if (std::exchange(owes_word_, false)) out_.add(action::ToRelay{});
}

bool Relaying::send(pb::FromPeer& message, Time now) {
  if (!is_attached_ && children_.empty()) return false;
  RoundId last{};
  for (const pb::Results& results : message.results()) {
    last = std::max(last, RoundId{results.round()});
    if (!tree_rounds_.contains(RoundId{results.round()}) || !results.large().empty() ||
        !results.failures().empty())
      return false;
  }
  message.set_tree_number(tree_number_);
  if (message.results().empty() || sent_bytes_ + message.ByteSizeLong() > most_kept_bytes) return false;
  pb::Relayed& relayed = sent_.emplace_back(Sent{{}, last}).relayed;
  relayed.set_sender(number_);
  relayed.set_sequence(++sequence_);
  relayed.set_message(message.SerializeAsString());
  sent_bytes_ += relayed.message().size();
  if (is_attached_) {
    owes_word_ = false;
    pb::Relayed hidden = relayed;
    hidden.set_message(encrypt(key_, sequence_, relayed.message()));
    out_.add(action::ToRelay{hidden.SerializeAsString()});
  } else {
    awaits_own_ = false;
    gathered_since_ = std::min(gathered_since_, now);
  }
  return true;
}

void Relaying::add_to(pb::FromPeer& message) {
  awaits_own_ &= message.results().empty();
  if (!message.results().empty()) spare_relay_the_wait();
  if (sequence_ == 0 && !relay_ && children_.empty() && news_.ByteSizeLong() == 0) return;
  message.MergeFrom(std::exchange(news_, {}));
  for (Sent& sent : std::exchange(sent_, {})) message.mutable_relayed()->Add(std::move(sent.relayed));
  sent_bytes_ = 0;
  message.set_sequence(sequence_);
  message.set_tree_number(tree_number_);
  for (auto& [key, child] : children_) child.bytes = 0;
  gathered_since_ = never;
}

bool Relaying::is_due(Time now) {
  if (news_.has_attachment() || news_.has_missed_frame()) return true;
  if (gathered_since_ == never) return !sent_.empty() && !is_attached_;
  return (awaited_ == 0 && !awaits_own_) || out_.is_due(gathered_since_ + limits::relay_gathering, now);
}

}  // namespace warmgrid::peer
