warmgrid_add_test(protocol_test SOURCES blob_test.cpp trust_test.cpp)
add_subdirectory(link)
