#include "protocol/transfer/client.hpp"

#include <fmt/core.h>

#include <atomic>
#include <utility>

#include "protocol/transfer/download.hpp"
#include "protocol/transfer/upload.hpp"

namespace warmgrid::transfer {
namespace {

constexpr std::uint64_t most_small_bytes = 1 * MiB;

Outcome too_large(const BlobRef& blob) {
  return {.error = fmt::format("a blob of {} is over the limit of {}", format_size(blob.size),
                               format_size(limits::blob_bytes))};
}

}  // namespace

struct Client::Impl {
  struct Running {
    TransferId id;
    std::unique_ptr<Transfer> transfer;
    Done done;
  };

  Impl(const LinkKeyPair& keys, OnBlocked given, Throttle* throttle)
      : channels(loop, keys,
                 [this, throttle](std::size_t bytes) {
                   if (throttle != nullptr) throttle->pay(bytes);
                   advance_soon();
                 }),
        on_blocked(std::move(given)) {}

  TransferId new_id() { return TransferId{++last_id}; }

  // Self-clocked fair queuing: a transfer's tag is how many bytes its flow will have moved when it ends.
  void add(Flow flow, std::uint64_t size, Running running) {
    if (flow == Flow::by_size) flow = size <= most_small_bytes ? Flow::small : Flow::large;
    std::erase_if(last_tags, [&](const auto& entry) { return entry.second <= served_tag || queue.empty(); });
    queue.emplace(last_tags.try_emplace(flow, served_tag).first->second += size, std::move(running));
    advance_soon();
  }

  // Once for a whole batch of replies.
  void advance_soon() {
    if (std::exchange(advance_posted, true)) return;
    loop.post([this] {
      advance_posted = false;
      advance();
    });
  }

  void advance() {
    const Time now = Time::clock::now();
    if (now >= next_tick) {
      next_tick = now + tick_time;
      channels.tick();
      watch_origin();
    }
    advance_transfers(now);
    const Time next_idle = channels.sweep(now);
    const bool active = !queue.empty() || channels.await_replies();
    timer.set(active ? next_tick : next_idle);
  }

  void watch_origin() {
    const std::optional<link::Address> origin = channels.blocked_origin();
    outage = origin ? outage + tick_time : Duration{};
    if (!origin || !on_blocked || on_blocked(outage, *origin)) return;
    outage = {};
    for (const auto& [tag, running] : std::exchange(queue, {}))
      running.done({.error = "nothing answers at " + origin->str()});
  }

  void advance_transfers(Time now) {
    for (auto at = queue.begin(); at != queue.end();) {
      Transfer& transfer = *at->second.transfer;
      if (!transfer.outcome()) transfer.advance(channels, now);
      if (!transfer.outcome()) {
        ++at;
        continue;
      }
      served_tag = std::max(served_tag, at->first);
      at->second.done(transfer.take_outcome());
      at = queue.erase(at);
    }
  }

  link::Loop loop;
  Buffers buffers;
  Channels channels;
  OnBlocked on_blocked;
  Duration outage{};
  std::multimap<std::uint64_t, Running> queue;  // by tag; the lowest gets the channels' room first
  std::map<Flow, std::uint64_t> last_tags;
  std::uint64_t served_tag = 0;
  link::Timer timer{loop, [this] { advance(); }};
  Time next_tick;
  bool advance_posted = false;
  std::atomic<std::uint64_t> last_id = 0;
  std::thread thread = link::start_thread([this] { loop.run(); });
};

Client::Client(const LinkKeyPair& keys, OnBlocked on_blocked, Throttle* throttle)
    : impl_(std::make_unique<Impl>(keys, std::move(on_blocked), throttle)) {}

Client::~Client() {
  impl_->loop.stop();
  impl_->thread.join();
}

void Client::set_origin(const link::Endpoint& origin) {
  impl_->loop.post([impl = impl_.get(), origin] {
    impl->channels.set_origin(origin);
    impl->advance_soon();
  });
}

TransferId Client::download(const BlobRef& blob, std::vector<link::Endpoint> holders, Done done,
                            Progress progress, Flow flow) {
  const TransferId id = impl_->new_id();
  impl_->loop.post([impl = impl_.get(), id, blob, flow, holders = std::move(holders), done = std::move(done),
                    progress = std::move(progress)]() mutable {
    if (blob.size > limits::blob_bytes) return done(too_large(blob));
    impl->add(
        flow, blob.size,
        {id, std::make_unique<Download>(blob, holders, impl->buffers, std::move(progress)), std::move(done)});
  });
  return id;
}

TransferId Client::upload(SharedBlob blob, Done done, Flow flow) {
  const TransferId id = impl_->new_id();
  impl_->loop.post([impl = impl_.get(), id, flow, blob = std::move(blob), done = std::move(done)]() mutable {
    if (blob->ref.size > limits::blob_bytes) return done(too_large(blob->ref));
    impl->add(flow, blob->ref.size, {id, std::make_unique<Upload>(blob), std::move(done)});
  });
  return id;
}

void Client::cancel(TransferId transfer) {
  impl_->loop.post([impl = impl_.get(), transfer] {
    std::erase_if(impl->queue, [&](const auto& entry) { return entry.second.id == transfer; });
    impl->advance_soon();
  });
}

}  // namespace warmgrid::transfer
