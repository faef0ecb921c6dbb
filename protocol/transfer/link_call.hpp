// Makes the connection between two slots of a job, and hands its socket to a slot's process.
//
// The members at its ends meet on the bulk link, which shows each who the other is. They then leave the
// socket to the two processes, which secure it again with a key of the job's.
#pragma once

#include "protocol/jobs/packet_frame.hpp"
#include "protocol/messages/job.pb.h"
#include "protocol/transfer/meeting.hpp"

namespace warmgrid::transfer {

Hash name_of(const pb::SlotLink& link);

// `port` leads to a process's job_links_fd. One that is not listening misses it.
void hand_over(const Fd& port, LinkNote note, const Fd& socket);

class LinkCall {
 public:
  // `done` is called once, never from here, and may destroy this. It gets no socket after a few seconds.
  LinkCall(link::Loop& loop, const LinkKeyPair& keys, const link::Endpoint& called,
           const std::optional<link::Endpoint>& origin, const Hash& name, std::function<void(Fd)> done);

 private:
  void on_reply(std::string_view message);

  Fd socket_;
  link::Timer finish_;
  PeerDialer dialer_;
};

}  // namespace warmgrid::transfer
