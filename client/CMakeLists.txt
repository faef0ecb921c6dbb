add_subdirectory(formats)

add_library(warmgrid_client_core STATIC core/core.cpp)
target_link_libraries(warmgrid_client_core PUBLIC warmgrid_protocol)

add_library(warmgrid_driver STATIC driver.cpp profiling.cpp put.cpp round.cpp session.cpp)
warmgrid_add_messages(warmgrid_driver profile.proto)
add_library(warmgrid::driver ALIAS warmgrid_driver)
target_include_directories(warmgrid_driver PUBLIC include)
target_link_libraries(warmgrid_driver PUBLIC
  warmgrid_client_core warmgrid_formats warmgrid_link warmgrid_transfer warmgrid_worker_headers)

add_subdirectory(jobs)
add_subdirectory(batch)
add_subdirectory(mpi)
add_subdirectory(python)
