// A client's connection to one server: it pairs replies with requests, paces them, and notices silence.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "protocol/messages/window.hpp"
#include "protocol/transfer/meeting.hpp"

namespace warmgrid::transfer {

// Silence is counted in ticks and not read off the clock, so that a stall of our own blames nobody.
inline constexpr auto tick_time = std::chrono::milliseconds(100);

// Transfers share a channel, and look at its state whenever `on_news` has been called.
class Channel {
 public:
  enum class Role {
    holder,  // given up when it fails
    origin,  // dialled for as long as it is needed
  };
  using OnReply = std::function<void(const Reply&, std::string_view data)>;

  // Something has changed, and this many bytes have crossed the line.
  using OnNews = std::function<void(std::size_t bytes)>;

  // A holder that cannot be dialled is met by way of `origin`.
  Channel(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& server, Role role, OnNews on_news,
          const std::optional<link::Endpoint>& origin = {});

  // The largest piece that may be read, or written, now; 0 for none.
  [[nodiscard]] std::uint64_t room_to_read() const { return has_slot() ? inbound_.room() : 0; }
  [[nodiscard]] std::uint64_t room_to_write() const { return has_slot() ? outbound_.room() : 0; }
  [[nodiscard]] bool may_offer() const;

  // Needs room. If the connection breaks, `on_reply` is never called.
  void ask(Request request, std::string_view data, OnReply on_reply);
  void complain(const BlobRef& blob);

  // `wanted` tells whether any transfer uses the channel.
  void tick(bool wanted);
  void give_up();

  [[nodiscard]] bool is_open() const { return open_; }
  // Whether the holder can be reached is not known yet.
  [[nodiscard]] bool is_untried() const {
    return dialer_ && role_ == Role::holder &&
           (dialer_->is_meeting() || (!open_ && breaks_ + refusals_ == 0));
  }
  [[nodiscard]] bool given_up() const { return !dialer_; }
  [[nodiscard]] bool awaits_replies() const { return !unanswered_.empty(); }
  // These two only rise.
  [[nodiscard]] std::uint64_t breaks() const { return breaks_; }
  [[nodiscard]] std::uint64_t refusals() const { return refusals_; }

 private:
  struct Unanswered {
    Window* window;  // null for an offer, which waits for the disk and not for the line
    Window::Flight flight;
    OnReply on_reply;
  };

  [[nodiscard]] bool has_slot() const { return open_ && std::ssize(unanswered_) < unanswered_requests; }
  void on_message(std::string_view message);
  void on_lost(link::Dialer::Loss loss);
  void forget_connection();
  void lose_faith();

  Role role_;
  bool can_redial_;
  OnNews on_news_;
  bool open_ = false;
  Duration silence_{};
  std::uint64_t breaks_ = 0;
  std::uint64_t refusals_ = 0;
  std::uint64_t last_number_ = 0;
  std::map<std::uint64_t, Unanswered> unanswered_;
  Window inbound_;
  Window outbound_;
  std::optional<PeerDialer> dialer_;
};

}  // namespace warmgrid::transfer
