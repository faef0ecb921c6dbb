// How the long-running programs use the C library's heap.
#pragma once

namespace warmgrid {

// Has freed memory used again, since fresh pages cost more than encrypting what goes in them. A thread gives
// most of it back to the system within a few seconds. Call it before any other thread starts.
void recycle_freed_memory();

}  // namespace warmgrid
