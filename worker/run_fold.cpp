#include "worker/run_fold.hpp"

#include <algorithm>
#include <limits>

#include "warmgrid/folds.hpp"

namespace warmgrid::worker {
namespace {

template <class Rule, class Number>
bool join_numbers(warmgrid_task&, std::string& left, std::string_view right) {
  if (left.size() != right.size() || left.size() % sizeof(Number) != 0) return false;
  detail::Elementwise<Rule>::apply(
      std::span(reinterpret_cast<Number*>(left.data()), left.size() / sizeof(Number)),
      reinterpret_cast<const Number*>(right.data()));
  return true;
}

template <class Rule, class... Numbers>
void add_folds(std::map<std::string, Join, std::less<>>& folds) {
  (folds.emplace(detail::Elementwise<Rule>::template name_for<Numbers>(), join_numbers<Rule, Numbers>), ...);
}

template <class... Rules>
auto all_folds() {
  std::map<std::string, Join, std::less<>> folds;
  (add_folds<Rules, std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t, std::int32_t,
             std::uint64_t, std::int64_t, float, double>(folds),
   ...);
  return folds;
}

}  // namespace

Join built_in_fold(std::string_view name) {
  static const auto folds = all_folds<detail::Sum, detail::Minimum, detail::Maximum>();
  const auto found = folds.find(name);
  return found == folds.end() ? nullptr : found->second;
}

RunFold::~RunFold() {
  if (waiting_.empty()) return;
  for (auto& [first, node] : waiting_) send(node);
  outbox_.flush();
}

Span RunFold::block_of(std::uint32_t shard) const {
  const auto after = std::ranges::upper_bound(blocks_, shard, {}, &Span::first);
  return after != blocks_.begin() && std::prev(after)->holds({shard}) ? *std::prev(after) : Span{shard};
}

void RunFold::send(Node& node) {
  const auto micros = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(node.micros, std::numeric_limits<std::uint32_t>::max()));
  outbox_.add_result(wire::Folded{node.first_task, node.span.count, micros}, node.value);
}

std::optional<RunFold::Node> RunFold::take_sibling_or_wait(Node& node) {
  const std::lock_guard lock(mutex_);
  const auto right = waiting_.lower_bound(node.span.first);
  if (right != waiting_.end() && are_siblings(node.span, right->second.span, shards()))
    return std::move(waiting_.extract(right).mapped());
  if (right != waiting_.begin() && are_siblings(std::prev(right)->second.span, node.span, shards()))
    return std::move(waiting_.extract(std::prev(right)).mapped());
  waiting_.emplace_hint(right, node.span.first, std::move(node));
  if (terms_.is_patient != 0 || Clock::now() - sent_ < longest_wait) return std::nullopt;
  for (auto& [first, late] : std::exchange(waiting_, {})) send(late);
  sent_ = Clock::now();
  return std::nullopt;
}

void RunFold::add(Node node, const warmgrid_task& caller) {
  while (!node.span.holds(block_of(node.span.first))) {
    std::optional<Node> other = take_sibling_or_wait(node);
    if (!other) return;
    if (other->span.first < node.span.first) std::swap(node, *other);
    warmgrid_task task = caller;
    // The driver then folds the two, and so meets the error itself.
    if (!join_(task, node.value, other->value)) {
      send(*other);
      break;
    }
    node.span.count += other->span.count;
    node.micros += other->micros;
    if (other->value.size() >= Outbox::batch_bytes) spares_->give(std::move(other->value));
  }
  send(node);
}

}  // namespace warmgrid::worker
