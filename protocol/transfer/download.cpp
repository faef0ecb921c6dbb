#include "protocol/transfer/download.hpp"

#include <fmt/core.h>

#include <set>
#include <utility>

#include "protocol/messages/chunk_hashes.hpp"

namespace warmgrid::transfer {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t holders_per_download = limits::replicas;
// A holder hears of our permission from the coordinator, maybe after we do.
constexpr Duration holder_denial_time = 3s;
// A restarted origin must first hear from us again on the control connection.
constexpr Duration origin_denial_time = 30s;
// A holder that keeps answering, but is always busy or breaks off, is of no more use than a silent one.
constexpr Duration holder_setback_time = 10s;
// After this long with nothing from a source, the others may fetch its chunks too.
constexpr Duration stall_time = 1s;
// For a holder to accept a connection, after which the origin is asked meanwhile.
constexpr Duration dialing_time = 300ms;

}  // namespace

Download::Download(const BlobRef& blob, const std::vector<link::Endpoint>& holders, Buffers& buffers,
                   Client::Progress progress)
    : ref_(blob), buffers_(buffers), progress_(std::move(progress)) {
  std::set<link::Endpoint> seen;
  for (const link::Endpoint& holder : holders) {
    if (seen.size() < holders_per_download && seen.insert(holder).second)
      sources_.push_back({.holder = holder});
  }
}

void Download::advance(Channels& channels, Time now) {
  for (Source& source : sources_) {
    review(source, channels, now);
    if (!source.attempt || source.attempt->stalled) check_chunks(source);
  }
  if (outcome()) return;
  std::erase_if(sources_, [](const Source& source) { return source.dropped; });
  use_origin_if_needed(channels, now);

  for (Source& source : sources_) {
    if (!source.channel || now < source.rests_until) continue;
    if (!source.attempt) {
      ask_for_list(source);
    } else if (source.attempt->listed) {
      ask_for_pieces(source, now);
    }
  }
}

void Download::use_origin_if_needed(Channels& channels, Time now) {
  started_ = std::min(started_, now);
  const auto origin = std::ranges::find_if(sources_, [](const Source& source) { return !source.holder; });
  const auto serves = [](const Source& source) {
    return source.holder && source.attempt && source.attempt->listed;
  };
  const auto is_promising = [&](const Source& source) {
    return (source.channel && source.channel->is_open()) ||
           (source.holder->address.port != 0 && now < started_ + dialing_time);
  };
  if (origin != sources_.end()) {
    if (std::ranges::none_of(sources_, serves)) return;
    end_attempt(*origin);
    origin->dropped = true;
    origin->rests_until = never;
  } else if (!origin_error_.empty()) {
    if (sources_.empty()) end({.error = origin_error_});
  } else if (std::ranges::none_of(sources_, is_promising)) {
    review(sources_.emplace_back(), channels, now);
  }
}

// Catches up with what has happened to the source's channel.
void Download::review(Source& source, Channels& channels, Time now) {
  if (source.dropped) return;
  if (source.channel && source.channel->given_up()) {
    if (source.holder) return drop(source, "is out of reach");
    end_attempt(source);
    source.channel.reset();
  }
  if (!source.channel) {
    if (source.holder && channels.failed_lately(*source.holder, now)) return drop(source, "is out of reach");
    source.channel = source.holder ? channels.holder(*source.holder) : channels.origin();
    if (!source.channel) return;
    source.refusals = source.channel->refusals();
  }

  const bool refused =
      std::exchange(source.refusals, source.channel->refusals()) != source.channel->refusals();
  if (refused && source.holder) take_denial(source, now);
  if (!source.attempt) return;
  Attempt& attempt = *source.attempt;
  if (attempt.breaks != source.channel->breaks()) return take_setback(source, now);
  if (!attempt.stalled && !attempt.claims.empty() && now - attempt.last_progress >= stall_time) {
    attempt.stalled = true;
    release_claims(attempt);
  }
}

void Download::ask(Source& source, const Request& request, std::function<void(std::string_view)> on_data) {
  source.channel->ask(request, {},
                      [this, &source, attempt = std::weak_ptr(source.attempt), on_data = std::move(on_data)](
                          const Reply& reply, std::string_view data) {
                        if (attempt.expired() || outcome()) return;
                        if (reply.status() != Reply::OK) return take_refusal(source, reply.status(), data);
                        on_data(data);
                      });
}

void Download::ask_for_list(Source& source) {
  if (source.channel->room_to_read() == 0) return;
  source.attempt = std::make_shared<Attempt>(Attempt{.breaks = source.channel->breaks()});
  ask(source, request_for(Request::LIST, ref_),
      [this, &source](std::string_view list) { take_list(source, list); });
}

void Download::ask_for_pieces(Source& source, Time now) {
  Attempt& attempt = *source.attempt;
  while (const std::uint64_t room = source.channel->room_to_read()) {
    const bool all_asked =
        attempt.claims.empty() || attempt.asked_to == chunk_end(ref_, attempt.claims.back());
    if (all_asked && !claim_chunk(attempt, now)) return;
    const std::uint64_t offset = attempt.asked_to;
    const std::uint64_t length = std::min(room, chunk_end(ref_, attempt.claims.back()) - offset);
    attempt.asked_to += length;

    Request request = request_for(Request::READ, ref_);
    request.set_offset(offset);
    request.set_length(length);
    ask(source, request, [this, &source, offset, length](std::string_view piece) {
      take_piece(source, offset, length, piece);
    });
  }
}

bool Download::claim_chunk(Attempt& attempt, Time now) {
  while (!attempt.stalled && !unclaimed_.empty()) {
    const std::size_t index = unclaimed_.front();
    unclaimed_.pop_front();
    if (had_[index] || std::ranges::count(attempt.claims, index) != 0) continue;
    if (attempt.claims.empty()) attempt.last_progress = now;
    attempt.claims.push_back(index);
    attempt.asked_to = index * limits::chunk_bytes;
    return true;
  }
  return false;
}

void Download::take_list(Source& source, std::string_view list) {
  if (!chunk_list_matches(ref_, list)) return drop_as_damaged(source);
  source.attempt->listed = true;
  if (std::exchange(has_list_, true)) return;
  try {
    blob_ = buffers_.make(ref_);
  } catch (const std::bad_alloc&) {
    return end({.error = fmt::format("no memory for a blob of {}", format_size(ref_.size))});
  }
  blob_->chunk_list = list;
  lacking_ = chunk_count(ref_.size);
  had_.resize(lacking_);
  for (std::size_t index = 0; index < lacking_; ++index) unclaimed_.push_back(index);
  end_if_whole();
}

void Download::take_piece(Source& source, std::uint64_t offset, std::uint64_t length,
                          std::string_view piece) {
  Attempt& attempt = *source.attempt;
  const std::size_t index = attempt.claims.front();
  const std::uint64_t start = index * limits::chunk_bytes;
  if (piece.size() != length || offset != start + attempt.partial.size()) return drop_as_damaged(source);
  attempt.stalled = false;
  attempt.last_progress = Time::clock::now();

  const bool completes = offset + length == chunk_end(ref_, index);
  const std::string_view chunk = completes && offset == start ? piece : attempt.partial.append(piece);
  if (!completes) return;
  if (!had_[index]) {
    place_piece(*blob_, start, chunk);
    had_[index] = true;
    source.unchecked.push_back(index);
  }
  attempt.claims.pop_front();
  attempt.partial.clear();
  // Pieces are a sign of a slow line, on which progress should show.
  if (attempt.claims.empty() || offset != start || source.unchecked.size() == chunks_hashed_together)
    check_chunks(source);
}

void Download::check_chunks(Source& source) {
  if (source.unchecked.empty() || outcome()) return;
  const std::vector<std::size_t> chunks = std::exchange(source.unchecked, {});
  const std::vector<std::size_t> wrong = wrong_chunks(blob_->chunk_list, chunks, blob_->bytes);
  for (const std::size_t index : chunks) {
    if (std::ranges::count(wrong, index) > 0) {
      had_[index] = false;
      unclaimed_.push_front(index);
      continue;
    }
    --lacking_;
    source.first_denied = source.first_setback = never;
    if (progress_) progress_(chunk_end(ref_, index) - index * limits::chunk_bytes);
  }
  wrong.empty() ? end_if_whole() : drop_as_damaged(source);
}

void Download::take_refusal(Source& source, Reply::Status status, std::string_view data) {
  if (status == Reply::MISSING) return drop(source, "does not have it, or has found it damaged");
  if (status != Reply::BUSY && status != Reply::DENIED) return drop(source, "failed: " + cause_in(data));
  const Time now = Time::clock::now();
  take_setback(source, now);
  source.rests_until = now + tick_time / 2;
  if (status == Reply::DENIED) take_denial(source, now);
}

void Download::take_setback(Source& source, Time now) {
  end_attempt(source);
  source.first_setback = std::min(source.first_setback, now);
  if (source.holder && now - source.first_setback >= holder_setback_time) drop(source, "gives nothing");
}

void Download::take_denial(Source& source, Time now) {
  source.first_denied = std::min(source.first_denied, now);
  if (now - source.first_denied >= (source.holder ? holder_denial_time : origin_denial_time)) {
    drop(source, "does not let this key read it");
  }
}

void Download::end_if_whole() {
  if (lacking_ == 0) end({.blob = std::move(blob_)});
}

void Download::release_claims(const Attempt& attempt) {
  for (const std::size_t index : attempt.claims) {
    if (std::ranges::count(unclaimed_, index) == 0) unclaimed_.push_front(index);
  }
}

void Download::end_attempt(Source& source) {
  if (source.attempt) release_claims(*source.attempt);
  source.attempt.reset();
}

void Download::drop(Source& source, std::string_view reason) {
  end_attempt(source);
  source.dropped = true;
  if (source.holder) return;
  origin_error_ = fmt::format("cannot fetch blob {}: the origin {}", ref_.hash.hex(), reason);
}

void Download::drop_as_damaged(Source& source) {
  if (source.channel) source.channel->complain(ref_);
  drop(source, "has a damaged copy");
}

}  // namespace warmgrid::transfer
