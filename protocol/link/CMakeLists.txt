add_library(warmgrid_link STATIC address.cpp dialer.cpp enrolment.cpp listener.cpp loop.cpp resolver.cpp socket.cpp wire.cpp)
target_link_libraries(warmgrid_link PUBLIC warmgrid_protocol Threads::Threads PRIVATE PkgConfig::zmq Boost::headers)
set_source_files_properties(loop.cpp wire.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
