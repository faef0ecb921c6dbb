// A worker's random bytes come from a secret seed of its rank's, so a rerun draws the same and none is
// logged.
#pragma once

#include <cstddef>

namespace warmgrid::mpi {

// False if the caller is to get the system's.
bool draw_random(void* into, std::size_t size);

// The program has opened this path.
void note_descriptor(int fd, const char* path);

}  // namespace warmgrid::mpi
