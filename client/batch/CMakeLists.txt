add_library(warmgrid_batch STATIC
  loadleveler.cpp pbs.cpp reading.cpp slurm.cpp source.cpp
  calls.cpp mentions.cpp packing.cpp settling.cpp submission.cpp
  attendance.cpp courier.cpp delivery.cpp ledger.cpp mail.cpp)
target_link_libraries(warmgrid_batch PUBLIC warmgrid_jobs PRIVATE ZLIB::ZLIB)
warmgrid_optimise_lightly(warmgrid_batch)
