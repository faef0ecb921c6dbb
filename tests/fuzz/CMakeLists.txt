add_library(warmgrid_fuzz_targets STATIC
  frames.cpp parsers.cpp ${PROJECT_SOURCE_DIR}/client/jobs/runner/pmi.cpp
  ${PROJECT_SOURCE_DIR}/peer/agent/hours.cpp ${PROJECT_SOURCE_DIR}/peer/agent/preferences.cpp)
target_link_libraries(warmgrid_fuzz_targets PUBLIC warmgrid_test_support
  PRIVATE warmgrid_batch warmgrid_sim_files tomlplusplus::tomlplusplus ZLIB::ZLIB)
warmgrid_add_test(fuzz_test SOURCES fuzz_test.cpp LIBRARIES warmgrid_fuzz_targets)

# Without libFuzzer it is only compiled, so that it is linted.
if(WARMGRID_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer fuzzer.cpp)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzzer OBJECT fuzzer.cpp)
endif()
target_link_libraries(fuzzer PRIVATE warmgrid_fuzz_targets)
