#include "jobs/mpi/rank/matcher.hpp"

#include <algorithm>
#include <climits>
#include <utility>

namespace warmgrid::mpi::WARMGRID_MPI {
namespace {

constexpr std::uint64_t receipt_context = UINT64_MAX;

bool fits(const Pattern& pattern, const Envelope& envelope) {
  return pattern.context == envelope.context &&
         (pattern.source == MPI_ANY_SOURCE || pattern.source == envelope.source) &&
         (pattern.tag == MPI_ANY_TAG || pattern.tag == envelope.tag);
}

}  // namespace

void Matcher::send(int destination, std::uint64_t context, int tag, const Buffer& buffer, int receipt) {
  std::string storage;
  const std::string_view bytes = buffer.pack(storage);
  shared_state()->time = ++time_;
  const Envelope envelope{line_.rank(), current_call(), context, tag, receipt, bytes.size(), 0, time_};
  if (destination != line_.rank()) return line_.send(destination, envelope, bytes);
  take(envelope, bytes);
  go_on();
}

void Matcher::want(int source, int change) {
  wanted_[source] += change;
  if (wanted_[source] == 0) wanted_.erase(source);
}

// One collective's next steps may finish another's.
void Matcher::go_on() {
  if (std::exchange(is_going_on_, true)) return;
  for (; !sequels_.empty(); sequels_.pop_front()) sequels_.front()();
  is_going_on_ = false;
}

std::shared_ptr<Receive> Matcher::send_for_receipt(int destination, std::uint64_t context, int tag,
                                                   const Buffer& buffer) {
  last_receipt_ = last_receipt_ % INT_MAX + 1;
  auto receipt = post({receipt_context, destination, last_receipt_}, {nullptr, 0, MPI_BYTE});
  send(destination, context, tag, buffer, last_receipt_);
  return receipt;
}

void Matcher::fill(Message& message, std::string_view body) {
  Receive* receive = message.receive.get();
  const std::uint64_t room = receive != nullptr ? receive->buffer.bytes() : UINT64_MAX;
  const std::string_view kept = body.substr(0, room - std::min(room, message.arrived));
  if (receive == nullptr || !receive->buffer.is_dense())
    message.bytes += kept;
  else if (!kept.empty())
    kept.copy(receive->buffer.at() + message.arrived, kept.size());
  message.arrived += body.size();
  if (receive == nullptr || receive->done || message.arrived < message.envelope.total) return;
  receive->buffer.unpack(message.bytes);
  receive->done = true;
  if (message.envelope.total > room)
    receive->mistake = {MPI_ERR_TRUNCATE, "a message is longer than its buffer"};
  want(message.envelope.source, -1);
  if (receive->then) sequels_.push_back(std::exchange(receive->then, nullptr));
}

void Matcher::join(Message& message, std::shared_ptr<Receive> receive) {
  const Envelope& envelope = message.envelope;
  receive->matched = envelope;
  want(envelope.source, 1);
  message.receive = std::move(receive);
  message.arrived = 0;
  fill(message, std::exchange(message.bytes, {}));
  if (envelope.receipt != 0) send(envelope.source, receipt_context, envelope.receipt, {nullptr, 0, MPI_BYTE});
}

// Only the source has been checked. The rest may be a volunteer's invention. A reply about a file can come
// amid a long message.
void Matcher::take(const Envelope& envelope, std::string_view body) {
  std::shared_ptr<Message> message;
  if (envelope.context != file_reply_context) message = std::move(arriving_.at(envelope.source));
  time_ = std::max(time_, envelope.time);
  shared_state()->time = ++time_;
  if (envelope.offset != (message ? message->arrived : 0) ||
      body.size() > (message ? message->envelope : envelope).total - envelope.offset)
    stop_job(1, "got a malformed message from rank " + std::to_string(envelope.source));
  if (!message) {
    message = std::make_shared<Message>(Message{envelope});
    const auto waiting =
        std::ranges::find_if(posted_, [&](const auto& receive) { return fits(receive->pattern, envelope); });
    if (waiting == posted_.end()) {
      unexpected_.push_back(message);
    } else {
      std::shared_ptr<Receive> receive = *waiting;
      posted_.erase(waiting);
      want(receive->pattern.source, -1);
      join(*message, std::move(receive));
    }
  }
  fill(*message, body);
  if (message->arrived < message->envelope.total) arriving_[envelope.source] = message;
}

std::shared_ptr<Message> Matcher::find(const Pattern& pattern, bool remove) {
  const auto found = std::ranges::find_if(
      unexpected_, [&](const auto& message) { return fits(pattern, message->envelope); });
  if (found == unexpected_.end()) return nullptr;
  std::shared_ptr<Message> message = *found;
  if (remove) unexpected_.erase(found);
  return message;
}

std::shared_ptr<Receive> Matcher::claim(Message& message, const Buffer& buffer) {
  auto receive = std::make_shared<Receive>(Receive{{}, buffer});
  join(message, receive);
  return receive;
}

std::shared_ptr<Receive> Matcher::post(const Pattern& pattern, const Buffer& buffer) {
  if (const auto message = find(pattern, true)) return claim(*message, buffer);
  want(pattern.source, 1);
  return posted_.emplace_back(std::make_shared<Receive>(Receive{pattern, buffer}));
}

void Matcher::cancel(Receive& receive) {
  if (receive.pattern.context == receipt_context ||
      posted_.remove_if([&](const auto& other) { return other.get() == &receive; }) == 0)
    return;
  receive.done = receive.cancelled = true;
  want(receive.pattern.source, -1);
}

bool Matcher::settle(const std::function<bool()>& is_done, bool waits, std::optional<int> probed) {
  const auto includes = [this, &probed](int source) {
    return wanted_.contains(source) || wanted_.contains(MPI_ANY_SOURCE) || probed == source ||
           probed == MPI_ANY_SOURCE;
  };
  const auto wanted = [&] {
    const int first = probed.value_or(wanted_.empty() ? line_.rank() : wanted_.begin()->first);
    return Wanted{includes, wanted_.size() == wanted_.count(first) && first != MPI_ANY_SOURCE ? first : -1};
  };
  while (!is_done()) {
    const std::optional<Fragment> fragment = line_.next(std::cref(wanted), is_done, waits);
    if (!fragment) return waits;
    take(fragment->envelope, fragment->body);
    go_on();
  }
  return true;
}

void Matcher::await(const Receive& receive) {
  settle([&] { return receive.done; }, true);
  if (receive.mistake) throw Mistake(*receive.mistake);
}

}  // namespace warmgrid::mpi::WARMGRID_MPI
