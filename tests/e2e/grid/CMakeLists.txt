# Tests of whole grids: real processes, sockets, files and signals.
add_executable(grid_app grid_app.cpp)
target_include_directories(grid_app PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(grid_app PRIVATE warmgrid::worker)
target_compile_options(grid_app PRIVATE -O2)

warmgrid_add_test(grid_test
  SOURCES command_test.cpp driver_test.cpp residency_test.cpp trust_test.cpp values_test.cpp
  LIBRARIES warmgrid_local_grid warmgrid_blob_server
  # Peers hold results back only while their tasks give 50 MB a second, which takes a free core.
  ALONE Values.AFoldInTheDriverNeedsNoDiskAndLittleMemory)
add_dependencies(grid_test grid_app)

add_library(jumping_clock SHARED jumping_clock.cpp)
add_library(stalling_disk SHARED stalling_disk.cpp)
warmgrid_add_test(churn_test
  SOURCES churn_test.cpp damage_test.cpp invitation_test.cpp nat_test.cpp network_test.cpp restart_test.cpp state_test.cpp
    tree_test.cpp
  LIBRARIES warmgrid_local_grid warmgrid_peer_core)
add_dependencies(churn_test grid_app jumping_clock stalling_disk)
