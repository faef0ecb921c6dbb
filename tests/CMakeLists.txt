find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# Tests spend their time in the libraries, and compile twice as fast unoptimised.
add_compile_options(-O0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_library(warmgrid_test_support STATIC support/scratch.cpp)
target_link_libraries(warmgrid_test_support PUBLIC warmgrid_protocol GTest::gmock_main rapidcheck)

add_library(warmgrid_local_grid STATIC support/crowd.cpp support/local_grid.cpp support/process.cpp support/volunteer.cpp)
target_link_libraries(warmgrid_local_grid
  PUBLIC warmgrid_test_support warmgrid::driver warmgrid_peer_core PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(warmgrid_local_grid PRIVATE WARMGRID_BUILD_DIRECTORY="${PROJECT_BINARY_DIR}")
add_dependencies(warmgrid_local_grid programs)

# warmgrid_add_test(NAME SOURCES file... LIBRARIES target... [ALONE filter])
# The tests that match the GoogleTest filter run with no other beside them.
function(warmgrid_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "ALONE" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE warmgrid_test_support ${test_LIBRARIES})
  # Property tests run on a fixed seed, so a failure repeats.
  set(discovery DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 600 ENVIRONMENT "RC_PARAMS=seed=1")
  gtest_discover_tests(${name} TEST_FILTER "*-${test_ALONE}" ${discovery})
  if(test_ALONE)
    gtest_discover_tests(${name} TEST_FILTER "${test_ALONE}" ${discovery} RUN_SERIAL ON)
  endif()
endfunction()

add_subdirectory(protocol)
add_subdirectory(storage)
add_subdirectory(worker)
add_subdirectory(client)
add_subdirectory(cores)
add_subdirectory(sim)
add_subdirectory(examples)
add_subdirectory(grid)
add_subdirectory(peer)
add_subdirectory(console)
add_subdirectory(mpi)
add_subdirectory(batch)
add_subdirectory(python)
add_subdirectory(faults)
add_subdirectory(fuzz)
add_subdirectory(release)
