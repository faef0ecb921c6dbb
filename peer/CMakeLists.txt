add_library(warmgrid_peer_core STATIC
  core/cache.cpp core/core.cpp core/crew.cpp core/process.cpp core/reports.cpp core/worker.cpp)
target_link_libraries(warmgrid_peer_core PUBLIC warmgrid_protocol)

add_executable(warmgrid-peer
  agent/agent.cpp agent/channel.cpp agent/main.cpp agent/workshop.cpp platform/machine.cpp sandbox/sandbox.cpp)
target_link_libraries(warmgrid-peer PRIVATE
  warmgrid_peer_core warmgrid_blob_server warmgrid_transfer warmgrid_link warmgrid_log CLI11::CLI11)
