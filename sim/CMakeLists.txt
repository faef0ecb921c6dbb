add_library(warmgrid_world STATIC
  world/coordinator_host.cpp world/driver_host.cpp world/network.cpp world/peer_host.cpp world/timeline.cpp
  world/transfers.cpp world/worker_model.cpp world/world.cpp)
target_link_libraries(warmgrid_world PUBLIC warmgrid_coordinator_core warmgrid_peer_core warmgrid_client_core)

add_library(warmgrid_sim STATIC faults.cpp injector.cpp outcome.cpp presets.cpp run.cpp user.cpp)
target_link_libraries(warmgrid_sim PUBLIC warmgrid_world)
