// A worker's life with the peer that started it.
#pragma once

#include "warmgrid/worker.h"

namespace warmgrid::worker {

// The calling thread becomes the channel's. Returns the exit status.
int serve(const warmgrid_worker& app);

}  // namespace warmgrid::worker
