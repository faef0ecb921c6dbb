add_library(warmgrid_world STATIC
  world/coordinator_host.cpp world/driver_host.cpp world/network.cpp world/peer_host.cpp world/timeline.cpp
  world/transfers.cpp world/worker_model.cpp world/world.cpp)
# Each of these uses one core's namespace, and the three have names in common.
set_source_files_properties(world/coordinator_host.cpp world/driver_host.cpp world/peer_host.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(warmgrid_world PUBLIC warmgrid_coordinator_core warmgrid_peer_core warmgrid_client_core)

add_library(warmgrid_sim STATIC faults.cpp injector.cpp outcome.cpp presets.cpp run.cpp user.cpp)
target_link_libraries(warmgrid_sim PUBLIC warmgrid_world)

# The report's page, script and chart library go into the program as text.
find_file(WARMGRID_CHART_LIBRARY chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED)
file(READ report/page.html page)
file(READ report/page.js script)
file(READ ${WARMGRID_CHART_LIBRARY} chart_library)
configure_file(report/assets.cpp.in assets.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page.html report/page.js)

add_library(warmgrid_sim_files STATIC
  input/lines.cpp input/scenario_file.cpp input/settings.cpp input/traces.cpp
  report/report.cpp report/restart.cpp ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp)
target_link_libraries(warmgrid_sim_files
  PUBLIC warmgrid_sim warmgrid_formats PRIVATE nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)

warmgrid_add_app(churn live/app.cpp)

add_executable(warmgrid-sim cli/main.cpp cli/summary.cpp cli/sweep.cpp live/live.cpp live/pool.cpp)
target_link_libraries(warmgrid-sim PRIVATE
  warmgrid_sim_files warmgrid_cli CLI11::CLI11 nlohmann_json::nlohmann_json)
