warmgrid_add_test(link_test SOURCES link_test.cpp loop_test.cpp LIBRARIES warmgrid_link PkgConfig::zmq)
