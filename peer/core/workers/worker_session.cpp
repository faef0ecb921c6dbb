#include "peer/core/workers/worker_session.hpp"

#include "protocol/messages/limits.hpp"

namespace warmgrid::peer {
namespace {

constexpr std::size_t result_fields = sizeof(wire::Result);
static_assert(sizeof(wire::Folded) == result_fields);

template <class Message>
bool take_front(std::string_view& bytes, Message& message) {
  if (bytes.size() < sizeof message) return false;
  bytes.copy(reinterpret_cast<char*>(&message), sizeof message);
  bytes.remove_prefix(sizeof message);
  return true;
}

}  // namespace

std::string Process::take(wire::Type type, std::string_view body, std::string* tail,
                          const Listener& listener) {
  const auto result_bytes = [&] { return tail != nullptr ? ResultBytes{*tail, tail} : ResultBytes{body}; };
  if (wire::Ready ready{}; type == wire::Type::ready && take_front(body, ready)) {
    if (ready.version > wire::version) return "was built for a newer warmgrid than this peer runs";
    if (!std::exchange(ready_, true)) listener.on_ready();
  } else if (wire::Result result{}; type == wire::Type::result && take_front(body, result)) {
    listener.on_result(result, result_bytes());
  } else if (wire::Folded folded{}; type == wire::Type::folded && take_front(body, folded)) {
    listener.on_folded(folded, result_bytes());
  } else if (wire::Attached attached{}; type == wire::Type::attached && take_front(body, attached)) {
    if (const auto key = key_of(attached.slot)) {
      attachments_.at(*key).prepared = true;
      listener.on_prepared(attachments_.at(*key).blob);
    }
  } else if (wire::Printed printed{}; type == wire::Type::printed && take_front(body, printed)) {
    listener.on_printed(printed, body);
  } else if (wire::Pong pong{}; type == wire::Type::pong && take_front(body, pong)) {
    listener.on_pong(pong.token);
  }
  return {};
}

std::string Process::read(std::string_view bytes, const Listener& listener) {
  if (large_) {
    const std::string_view part = bytes.substr(0, large_->size - large_->bytes.size());
    bytes.remove_prefix(part.size());
    if (large_->bytes.append(part).size() < large_->size) return {};
    Large whole = std::move(*std::exchange(large_, std::nullopt));
    take(whole.type, whole.fields, &whole.bytes, listener);
  }
  return read_messages(bytes, listener);
}

std::string Process::read_messages(std::string_view bytes, const Listener& listener) {
  const bool buffered = !incoming_.empty();
  if (buffered) bytes = incoming_.append(bytes);
  const std::size_t available = bytes.size();
  while (true) {
    std::string_view rest = bytes;
    wire::Header header{};
    if (!take_front(rest, header)) break;
    if (header.size > wire::max_message_bytes) return "wrote something that is no message to its channel";
    const bool is_result = header.type == wire::Type::result || header.type == wire::Type::folded;
    if (is_result && header.size > result_fields + wire::max_result_bytes)
      return "sent a result that is over the limit";
    if (rest.size() < header.size) {
      if (!is_result || header.size <= limits::inline_bytes || rest.size() < result_fields) break;
      large_ = {header.type, std::string(rest.substr(0, result_fields)), header.size - result_fields};
      large_->bytes.reserve(large_->size);
      large_->bytes = rest.substr(result_fields);
      bytes = {};
      break;
    }
    std::string problem = take(header.type, rest.substr(0, header.size), nullptr, listener);
    if (!problem.empty()) return problem;
    bytes = rest.substr(header.size);
  }
  // Swapped, so that the memory of a large message is given back.
  if (!buffered || bytes.size() < available) std::string(bytes).swap(incoming_);
  return {};
}

void Process::on_stderr(std::string_view bytes) {
  stderr_tail_.append(bytes);
  stderr_tail_.erase(0, stderr_tail_.size() - std::min(stderr_tail_.size(), limits::error_text_bytes));
}

void Process::offer(ShardKey key, bool lazy) {
  const BlobRef& blob = slice_.shard(key)->blob;
  if (!ready_ || !cache_.offset_of(blob)) return;
  attachments_.try_emplace(key, Attachment{blob.hash, lazy});
  const auto [link, is_new] = links_.try_emplace(blob.hash);
  link->second.keys.insert(key);
  if (is_new) to_show_.push_back(blob.hash);
  if (link->second.shown) attach(key);
}

void Process::on_shown(const Hash& blob) {
  const auto link = links_.find(blob);
  if (link == links_.end()) return;
  link->second.shown = true;
  for (const ShardKey key : link->second.keys) attach(key);
}

void Process::attach(ShardKey key) {
  Attachment& attachment = attachments_.at(key);
  const Slice::Shard& shard = *slice_.shard(key);
  const auto offset = cache_.offset_of(shard.blob);
  if (attachment.slot != 0 || !offset) return;
  attachment.slot = ++last_slot_;
  slots_.emplace(attachment.slot, key);
  const pb::Layout& layout = slice_.version(key.version)->layout;
  if (std::exchange(described_, key.version) != key.version) {
    const auto& shape = layout.row_shape();
    write(wire::Layout{static_cast<std::uint32_t>(shape.size()),
                       layout.delimiter().empty() ? 0U : static_cast<unsigned char>(layout.delimiter()[0])},
          std::string_view(reinterpret_cast<const char*>(shape.data()), shape.size() * sizeof(std::uint64_t)),
          layout.header());
  }
  write(wire::Attach{.slot = attachment.slot,
                     .index = key.index,
                     .offset = *offset,
                     .length = shard.blob.size,
                     .first_row = shard.first_row,
                     .rows = shard.rows,
                     .row_bytes = layout.row_bytes(),
                     .element = static_cast<std::uint32_t>(layout.element()),
                     .lazy = attachment.lazy ? 1U : 0U},
        shard.blob.hash.hex());
}

void Process::retract(ShardKey key) {
  const auto node = attachments_.extract(key);
  if (!node) return;
  const Attachment& attachment = node.mapped();
  if (slots_.erase(attachment.slot) > 0) write(wire::Detach{attachment.slot});
  Link& link = links_.at(attachment.blob);
  link.keys.erase(key);
  if (!link.keys.empty()) return;
  links_.erase(attachment.blob);
  if (std::erase(to_show_, attachment.blob) == 0) out_.add(action::Hide{id_, attachment.blob});
}

std::optional<std::uint32_t> Process::slot_of(ShardKey key) const {
  const auto found = attachments_.find(key);
  return found == attachments_.end() || found->second.slot == 0 ? std::nullopt
                                                                : std::optional(found->second.slot);
}

std::optional<ShardKey> Process::key_of(std::uint32_t slot) const {
  const auto found = slots_.find(slot);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

bool Process::has_prepared(ShardKey key) const {
  const auto found = attachments_.find(key);
  return found != attachments_.end() && found->second.prepared;
}

void Process::flush() {
  if (!to_show_.empty()) out_.add(action::Show{id_, std::exchange(to_show_, {})});
  if (!outgoing_.empty()) out_.add(action::WriteWorker{id_, std::exchange(outgoing_, {})});
}

}  // namespace warmgrid::peer
