#include "jobs/mpi/core/endpoint/outbox.hpp"

#include <utility>

#include "jobs/mpi/core/endpoint/digest.hpp"

namespace warmgrid::mpi {
namespace {

constexpr std::size_t fragments_per_write = 9;  // to the log

}  // namespace

Outbox::Outbox(Routes& routes, UnsafeChoices& choices, LogSpace& space, int ranks)
    : traffic(ranks), routes_(routes), choices_(choices) {
  for (int rank = 0; rank < ranks; ++rank) logs_.emplace_back(space);
}

void Outbox::emit(Route& route, FragmentHead head, std::string_view body) {
  route.sent += sizeof head + body.size();
  if (head.position < route.known) head.digest = digest_of(head.envelope, std::exchange(body, {}));
  routes_.want_link(route);
  choices_.tell(route);
  routes_.send(route, bytes_of(head), body);
}

// Each fragment is logged after it is sent, so that the receiver works meanwhile.
void Outbox::send(int destination, Envelope envelope, std::string_view bytes) {
  Log& log = logs_[destination];
  traffic[destination].messages += envelope.offset == 0 ? 1 : 0;
  traffic[destination].bytes += bytes.size();
  do {
    std::array<FragmentHead, fragments_per_write> heads;
    std::array<std::string_view, 2 * fragments_per_write> parts;
    std::size_t count = 0;
    std::uint64_t position = log.end();
    do {
      const std::string_view body = bytes.substr(0, fragment_bytes);
      heads[count] = {
          .size = static_cast<std::uint32_t>(body.size()), .position = position, .envelope = envelope};
      offer(destination, heads[count], body);
      parts[2 * count] = bytes_of(heads[count]);
      parts[2 * count + 1] = body;
      position += sizeof(FragmentHead) + body.size();
      envelope.offset += body.size();
      bytes.remove_prefix(body.size());
    } while (++count < heads.size() && !bytes.empty());
    log.append(std::span(parts).first(2 * count));
  } while (!bytes.empty());
}

void Outbox::offer(int destination, const FragmentHead& head, std::string_view body) {
  for (Route* route : routes_.to(destination)) {
    if (route->sent == head.position && routes_.has_room(*route))
      emit(*route, head, body);
    else
      behind_.insert(route->member.slot);
  }
}

void Outbox::on_ack(Route& route, const Ack& ack) {
  route.known = std::max(route.known, ack.accepted);
  if (ack.received > logs_[route.member.rank].end()) return;
  route.acked = std::max(route.acked, ack.received);
  route.sent = std::max(route.sent, route.acked);
}

void Outbox::start_over(Route& route) {
  route.sent = route.probed = route.acked;
  route.choices_told.clear();
  route.choices_version = 0;
  behind_.insert(route.member.slot);
  if (route.sent < logs_[route.member.rank].start()) drop(route);
}

void Outbox::drop(Route& route) {
  if (!std::exchange(route.is_dropped, true))
    routes_.carrier.to_hub(bytes_of(Drop{.slot = route.member.slot}), {});
}

void Outbox::flush() {
  std::erase_if(behind_, [&](Slot slot) {
    Route* route = routes_.find(slot);
    if (route == nullptr || route->is_dropped) return true;
    const Log& log = logs_[route->member.rank];
    while (route->sent < log.end() && routes_.has_room(*route)) {
      const auto head = log.item_at<FragmentHead>(route->sent);
      if (head.position != route->sent || head.size > fragment_bytes) return drop(*route), true;
      read_.resize(head.size);
      log.read(route->sent + sizeof head, read_);
      emit(*route, head, read_);
    }
    return route->sent == log.end();
  });
}

bool Outbox::probe() {
  bool is_all = true;
  for (int rank = 0; rank < std::ssize(logs_); ++rank) {
    bool is_done = routes_.to(rank).empty();
    for (Route* route : routes_.to(rank)) {
      is_done |= route->acked == logs_[rank].end();
      if (route->acked < route->sent && std::exchange(route->probed, route->sent) < route->sent)
        routes_.send(*route, bytes_of(Probe()));
    }
    is_all &= is_done;
  }
  return is_all;
}

int Outbox::overtaken_by() const {
  for (const auto& [slot, route] : routes_.all) {
    if (route.known > logs_[route.member.rank].end()) return route.member.rank;
  }
  return -1;
}

// A copy lags if another of its rank has had most of what the log keeps for it.
void Outbox::trim(bool strictly) {
  for (int rank = 0; rank < std::ssize(logs_); ++rank) {
    std::uint64_t front = 0;
    for (const Route* route : routes_.to(rank)) front = std::max(front, route->acked);
    std::uint64_t back = front;
    for (Route* route : routes_.to(rank)) {
      const std::uint64_t lag = front - route->acked;
      if (strictly && lag > routes_.window(false) / 2 && 2 * lag > logs_[rank].end() - route->acked)
        drop(*route);
      if (!route->is_dropped) back = std::min(back, route->acked);
    }
    logs_[rank].forget_before(back);
  }
}

}  // namespace warmgrid::mpi
