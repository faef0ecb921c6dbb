// How the long-running programs use the C library's heap.
#pragma once

namespace warmgrid {

// Has freed memory used again, since fresh pages cost more than encrypting what goes in them. Call it before
// the threads that handle large values start.
void recycle_freed_memory();
// Starts a thread that gives most freed memory back to the system within a few seconds. A sanitizer's
// allocator may deadlock in a process that forks while a thread starts.
void keep_trimming_heap();

}  // namespace warmgrid
