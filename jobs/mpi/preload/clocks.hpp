// The clocks of a worker, which show a rerun what they showed before.
#pragma once

#include <cstdint>

namespace warmgrid::mpi {

// Since the job began. The program is calling.
double job_seconds();

}  // namespace warmgrid::mpi
