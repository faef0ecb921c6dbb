add_library(warmgrid_peer_core STATIC
  core/cache.cpp core/core.cpp core/crew.cpp core/owner.cpp core/process.cpp core/reports.cpp core/seats.cpp
  core/inventory.cpp core/packet_signer.cpp core/shard_checks.cpp core/state_keeper.cpp core/worker.cpp)
target_link_libraries(warmgrid_peer_core PUBLIC warmgrid_protocol)

# All that is particular to Linux.
add_library(warmgrid_peer_system STATIC
  platform/control_socket.cpp platform/machine.cpp platform/power.cpp platform/presence.cpp platform/service.cpp
  sandbox/bubblewrap.cpp sandbox/cgroup.cpp sandbox/filter.cpp sandbox/guard.cpp sandbox/meter.cpp sandbox/sandbox.cpp)
target_link_libraries(warmgrid_peer_system PUBLIC warmgrid_link PkgConfig::systemd PRIVATE PkgConfig::seccomp)

add_library(warmgrid_peer_agent STATIC
  agent/agent.cpp agent/channel.cpp agent/commands.cpp agent/diary.cpp agent/hours.cpp agent/owner_desk.cpp
  agent/preferences.cpp
  agent/steward.cpp agent/usher.cpp agent/warden.cpp agent/workshop.cpp agent/file_cache.cpp agent/seat_hall.cpp agent/seat_process.cpp
  agent/seat_tender.cpp agent/stage.cpp)
target_link_libraries(warmgrid_peer_agent
  PUBLIC warmgrid_peer_core warmgrid_peer_system warmgrid_blob_server warmgrid_transfer warmgrid_log
  PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)

add_executable(warmgrid-peer agent/main.cpp)
target_link_libraries(warmgrid-peer PRIVATE warmgrid_peer_agent CLI11::CLI11)
warmgrid_optimise_lightly(warmgrid-peer)
