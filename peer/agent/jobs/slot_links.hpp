// The sockets that this peer gets for its slots, to other slots of their jobs.
#pragma once

#include <map>
#include <mutex>

#include "peer/core/effects/interface.hpp"
#include "protocol/transfer/link_call.hpp"

namespace warmgrid::peer {

class SlotLinks {
 public:
  // False if the process is gone.
  using HandOver = std::function<bool(WorkerId, LinkNote, const Fd&)>;
  SlotLinks(link::Loop& loop, const LinkKeyPair& keys, HandOver hand_over)
      : loop_(loop), keys_(keys), hand_over_(std::move(hand_over)) {}

  void open(const action::LinkSlot& order, const link::Endpoint& origin);
  void forget(WorkerId process);
  // Nothing here can pace a socket that a job holds, so under a limit on bandwidth there are none.
  void set_allowed(bool is_allowed);

  // For the server's thread.
  [[nodiscard]] bool awaits(const LinkKey& key) const;
  std::function<void(Fd)> taker(const LinkKey& key, const Hash& name);

 private:
  using End = std::pair<WorkerId, SlotNumber>;  // a process, and the slot at the other end
  struct Awaited {
    LinkKey key;
    End end;
  };

  void keep(End end, bool is_caller, Fd socket);

  link::Loop& loop_;
  LinkKeyPair keys_;
  HandOver hand_over_;
  bool is_allowed_ = true;
  std::map<End, std::optional<transfer::LinkCall>> calls_;
  std::map<End, Fd> sockets_;  // so that they can be cut
  mutable std::mutex mutex_;
  std::map<Hash, Awaited> awaited_;
};

}  // namespace warmgrid::peer
