// Collects what the coordinator has to say, and packs and signs it once for each flush.
#pragma once

#include <fmt/core.h>

#include <map>
#include <vector>

#include <deque>

#include "coordinator/core/effects/frame_routes.hpp"
#include "coordinator/core/effects/interface.hpp"
#include "protocol/messages/driver.pb.h"

namespace warmgrid::coordinator {

class Outbox {
 public:
  Outbox(const Credentials& credentials, const Nonce& incarnation);

  void add(Action action) { actions_.push_back(std::move(action)); }
  template <class... Args>
  void log(fmt::format_string<Args...> format, Args&&... args) {
    record({}, fmt::format(format, std::forward<Args>(args)...));
  }
  // The text goes on from the peer's name.
  template <class... Args>
  void log_of(const std::string& peer, fmt::format_string<Args...> format, Args&&... args) {
    record(peer, peer + ' ' + fmt::format(format, std::forward<Args>(args)...));
  }
  [[nodiscard]] pb::Reply::Events events_after(std::uint64_t number) const;
  void set_time(Time now) { now_ = now; }
  [[nodiscard]] Time now() const { return now_; }
  // Asks for a flush no later than `when`. Each flush starts afresh, so ask again in each.
  void wake_at(Time when) { wake_at_ = std::min(wake_at_, when); }

  void welcome(ConnectionId connection, pb::Welcome welcome);
  void send(ConnectionId connection, std::string bytes);
  // Drops what was drafted for a connection that has ended.
  void forget(ConnectionId connection) { drafts_.erase(connection); }

  // The unsigned part of this flush's message to a peer.
  pb::ToPeer& note_to(ConnectionId peer) { return drafts_[peer].note; }
  // This flush's frame for one peer.
  pb::Frame& frame_to(ConnectionId peer, const LinkKey& key);
  struct Broadcast {
    pb::Frame frame;
    std::vector<ConnectionId> peers;
    std::deque<std::pair<ConnectionId, pb::Run>>
        extras;  // each for one of those, and sent only to its branch
  };
  // One frame for many peers, signed once. It follows this flush's addressed frames, so plan changes
  // arrive ahead of the rounds that rely on them.
  void broadcast(Broadcast broadcast) { broadcasts_.push_back(std::move(broadcast)); }

  FrameRoutes& routes() { return routes_; }
  // Sends the peer the tree frames that it may lack, and has it repeat what it has sent through its relay.
  void catch_up(ConnectionId peer);

  Output take();

 private:
  struct Draft {
    pb::ToPeer note;
    pb::Frame frame;
  };

  void record(const std::string& peer, std::string text);
  pb::Signed seal(pb::Frame& frame);
  void send_draft(ConnectionId peer, Draft& draft);
  void send_missed(ConnectionId peer, bool has_frame);
  void send_broadcast(Broadcast& broadcast);

  SigningKey grid_;
  Signer signer_;
  Nonce incarnation_;
  std::uint64_t last_number_ = 0;
  std::map<ConnectionId, Draft> drafts_;
  std::vector<Broadcast> broadcasts_;
  FrameRoutes routes_;
  std::vector<Action> actions_;
  Time wake_at_ = never;
  Time now_;
  std::deque<std::pair<Time, pb::Event>> events_;
  std::uint64_t last_event_ = 0;
};

}  // namespace warmgrid::coordinator
