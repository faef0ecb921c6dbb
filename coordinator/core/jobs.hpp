// The parts of the coordinator that deal with jobs, and the passing of parcels between their seats.
#pragma once

#include "coordinator/core/steered_jobs.hpp"

namespace warmgrid::coordinator {

class Jobs {
 public:
  struct Parts {
    Journal& journal;
    Membership& members;
    Replicas& replicas;
    Sessions& sessions;
    Outbox& out;
  };

  Jobs(const SigningKey& grid, const Records& catalog, Parts parts, Time now);

  // `then` follows the catalog. Throws what is wrong with the order.
  void submit(const Identity& user, const pb::JobOrder& order,
              std::function<void(JobId, const std::string& error)> then);

  void on_talk(Session& session, pb::JobTalk& talk);
  void on_joined(PeerId peer, const pb::PeerHello& hello) { seating_.on_joined(peer, hello); }
  void on_message(PeerId peer, pb::FromPeer& message);
  void on_lost(PeerId peer) { seating_.on_lost(peer); }
  void on_revoked(const Identity& user);

  void every_second(Time now);
  void flush(Time now);

 private:
  Parts the_;
  JobBook book_;
  Seating seating_{the_.members, the_.replicas, the_.out};
  SteeredJobs steered_;
};

}  // namespace warmgrid::coordinator
