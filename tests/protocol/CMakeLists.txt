warmgrid_add_test(protocol_test SOURCES files_test.cpp text_test.cpp trust_test.cpp)
add_subdirectory(link)
