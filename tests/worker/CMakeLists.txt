add_subdirectory(knn)

add_executable(probe_app probe_app.cpp)
target_link_libraries(probe_app PRIVATE warmgrid::worker)
add_executable(plain_c_app plain_c_app.c)
target_link_libraries(plain_c_app PRIVATE warmgrid::worker)

add_library(warmgrid_fake_peer STATIC fake_peer.cpp)
target_link_libraries(warmgrid_fake_peer PUBLIC warmgrid_test_support warmgrid_worker_headers)

warmgrid_add_test(worker_test SOURCES apps_test.cpp codec_test.cpp runtime_test.cpp LIBRARIES warmgrid_fake_peer)
target_compile_definitions(worker_test PRIVATE
  PROBE_APP="$<TARGET_FILE:probe_app>" PLAIN_C_APP="$<TARGET_FILE:plain_c_app>"
  ECHO_APP="$<TARGET_FILE:warmgrid-echo>" EXEC_APP="$<TARGET_FILE:warmgrid-exec>")
add_dependencies(worker_test probe_app plain_c_app warmgrid-echo warmgrid-exec)
