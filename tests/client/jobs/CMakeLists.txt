warmgrid_add_test(spawn_test SOURCES spawn_test.cpp LIBRARIES warmgrid_job_orders)
# A sanitizer brings an allocator of its own.
if(NOT WARMGRID_SANITIZE)
  target_sources(spawn_test PRIVATE parents_heap.cpp)
endif()
