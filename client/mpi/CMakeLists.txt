add_library(warmgrid_mpi STATIC hub.cpp message_log.cpp resilient.cpp)
target_link_libraries(warmgrid_mpi PUBLIC warmgrid_jobs)

add_subdirectory(rank)
