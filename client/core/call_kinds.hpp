// What a call does at the coordinator, by its kind.
#pragma once

#include "protocol/messages/driver.pb.h"

namespace warmgrid::client {

inline bool holds_something(const pb::Call& call) {
  return call.has_open() || call.has_pin() || call.has_keep() || call.has_grant() ||
         (call.has_open_state() && !call.open_state().remove());
}

inline bool changes_the_grid(const pb::Call& call) {
  switch (call.kind_case()) {
    case pb::Call::kCommit:
    case pb::Call::kRemove:
    case pb::Call::kAdmit:
    case pb::Call::kDrain:
    case pb::Call::kExpel:
    case pb::Call::kRevoke:
    case pb::Call::kPardon:
    case pb::Call::kSetReplicas:
    case pb::Call::kCancel:
    case pb::Call::kJob:
    case pb::Call::kChangeJobs:
    case pb::Call::kPutQueue:
    case pb::Call::kRemoveQueue:
    case pb::Call::kTrust:
    case pb::Call::kShare:
    case pb::Call::kRecover:
    case pb::Call::kHandOver:
    case pb::Call::kRemoveCoordinator:
      return true;
    default:
      return call.open_state().remove();
  }
}

}  // namespace warmgrid::client
