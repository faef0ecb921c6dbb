// The coordinator's side of its connections with peers: joining, reports, heartbeats and loss.
#pragma once

#include "coordinator/core/api/blob_access.hpp"
#include "coordinator/core/data/part_sources.hpp"
#include "coordinator/core/data/placement.hpp"
#include "coordinator/core/data/versions_after_backup.hpp"
#include "coordinator/core/jobs/jobs.hpp"
#include "coordinator/core/membership/relays.hpp"
#include "coordinator/core/rounds/rounds.hpp"

namespace warmgrid::coordinator {

class PeerHandler {
 public:
  struct Parts {
    const Settings& settings;
    Membership& members;
    Replicas& replicas;
    Placement& placement;
    PlanUpdates& plan_updates;
    TaskAssignment& serving;
    OrphanVersions& orphans;
    Diagnostics& diagnostics;
    TaskWatchdog& watchdog;
    FailureTracker& failures;
    ResultVerifier& verifier;
    DoubtNotices& doubts;
    States& states;
    Rounds& rounds;
    Jobs& jobs;
    BlobAccess& access;
    PartSources& part_sources;
    Relays& relays;
    Outbox& out;
  };
  explicit PeerHandler(Parts parts) : the_(parts) {}

  void on_joined(Peer& peer, ConnectionId connection, const std::string& host, const pb::PeerHello& hello,
                 Time now);
  // False if the message is malformed.
  [[nodiscard]] bool on_message(Peer& peer, std::string_view bytes, Time now);
  void on_lost(Peer& peer, std::string_view cause, Time now);

  // Ends the periods that are over. Returns the connections of peers that have missed their heartbeats.
  std::vector<ConnectionId> every_second(Time now);
  // Acts on peers that have become suspect, sound again or benched.
  void judge(Time now);
  void dismiss_leavers();
  void tell_revocations(const Peer& peer);

 private:
  bool take_results(Peer& peer, const pb::FromPeer& message, Time now);
  void on_changed(Peer& peer);
  void take_parts(const Peer& peer, const google::protobuf::RepeatedPtrField<std::string>& held);
  void find_part(const Peer& peer, const pb::BlobRef& wanted);
  void take_pause(Peer& peer, const std::string& reason, Time now);
  void take_vitals(Peer& peer, const pb::Vitals& vitals, Time now);

  Parts the_;
  std::set<PeerId> leavers_;
};

}  // namespace warmgrid::coordinator
