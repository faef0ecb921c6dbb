add_library(warmgrid_world STATIC
  world/coordinator_host.cpp world/driver_host.cpp world/network.cpp world/peer_host.cpp world/timeline.cpp
  world/submitter.cpp world/transfers.cpp world/worker_model.cpp world/world.cpp)
# Each of these uses one core's namespace, and the three have names in common.
set_source_files_properties(world/coordinator_host.cpp world/driver_host.cpp world/peer_host.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(warmgrid_world PUBLIC warmgrid_coordinator_core warmgrid_peer_core warmgrid_client_core)

add_library(warmgrid_sim STATIC faults.cpp injector.cpp outcome.cpp presets.cpp run.cpp user.cpp)
target_link_libraries(warmgrid_sim PUBLIC warmgrid_world)

add_library(warmgrid_sim_files STATIC
  input/lines.cpp input/scenario_file.cpp input/settings.cpp input/traces.cpp
  report/report.cpp report/restart.cpp)
warmgrid_embed(warmgrid_sim_files report/churn.html report/churn.js)
target_link_libraries(warmgrid_sim_files
  PUBLIC warmgrid_sim warmgrid_formats PRIVATE warmgrid_pages tomlplusplus::tomlplusplus)

warmgrid_add_app(churn live/app.cpp)

add_executable(warmgrid-sim cli/main.cpp cli/summary.cpp cli/sweep.cpp live/live.cpp live/pool.cpp)
target_link_libraries(warmgrid-sim PRIVATE
  warmgrid_sim_files warmgrid_cli CLI11::CLI11 nlohmann_json::nlohmann_json)
warmgrid_optimise_lightly(warmgrid_sim_files warmgrid-sim)
