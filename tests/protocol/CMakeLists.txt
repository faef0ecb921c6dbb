warmgrid_add_test(protocol_test SOURCES text_test.cpp trust_test.cpp)
add_subdirectory(link)
