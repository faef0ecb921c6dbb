#include "peer/agent/jobs/slot_links.hpp"

#include <sys/socket.h>

#include "base/os/process.hpp"
#include "warmgrid/error.hpp"

namespace warmgrid::peer {
namespace {

constexpr std::size_t most_links = 16 * limits::slots_per_job;

}  // namespace

void SlotLinks::open(const action::LinkSlot& order, const link::Endpoint& origin) try {
  const pb::SlotLink& link = order.link;
  if (const auto* other = std::get_if<WorkerId>(&order.other)) {
    const auto [one, two] = open_socket_pair();
    hand_over_(order.process, {link.called(), 1}, one);
    hand_over_(*other, {link.caller(), 0}, two);
    return;
  }
  const std::scoped_lock lock(mutex_);
  if (!is_allowed_ || calls_.size() + sockets_.size() + awaited_.size() >= most_links) return;
  if (const auto* key = std::get_if<LinkKey>(&order.other))
    return void(awaited_[transfer::name_of(link)] = {*key, {order.process, link.caller()}});
  const End end{order.process, link.called()};
  if (calls_.contains(end)) return;
  calls_[end].emplace(loop_, keys_, std::get<link::Endpoint>(order.other), origin, transfer::name_of(link),
                      [this, end](Fd socket) {
                        keep(end, true, std::move(socket));
                        calls_.erase(end);
                      });
} catch (const Error&) {
  return;  // out of descriptors, so the two are relayed
}

void SlotLinks::keep(End end, bool is_caller, Fd socket) {
  if (!socket || !is_allowed_) return;
  if (hand_over_(end.first, {end.second, is_caller}, socket)) sockets_[end] = std::move(socket);
}

void SlotLinks::forget(WorkerId process) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(calls_, [&](const auto& call) { return call.first.first == process; });
  std::erase_if(sockets_, [&](const auto& socket) { return socket.first.first == process; });
  std::erase_if(awaited_, [&](const auto& link) { return link.second.end.first == process; });
}

void SlotLinks::set_allowed(bool is_allowed) {
  is_allowed_ = is_allowed;
  if (is_allowed) return;
  for (const auto& [end, socket] : std::exchange(sockets_, {})) ::shutdown(socket.get(), SHUT_RDWR);
}

bool SlotLinks::awaits(const LinkKey& key) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(awaited_, [&](const auto& link) { return link.second.key == key; });
}

std::function<void(Fd)> SlotLinks::taker(const LinkKey& key, const Hash& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = awaited_.find(name);
  if (found == awaited_.end() || found->second.key != key) return nullptr;
  return [this, end = awaited_.extract(found).mapped().end](Fd socket) {
    loop_.post(
        [this, end, held = std::make_shared<Fd>(std::move(socket))] { keep(end, false, std::move(*held)); });
  };
}

}  // namespace warmgrid::peer
