# The agent on a volunteer's PC.
add_executable(unruly_app unruly_app.cpp)
target_link_libraries(unruly_app PRIVATE warmgrid::worker)

# A volunteer's workers yield to every other program, so beside tests that fill the cores they can starve for minutes.
warmgrid_add_test(peer_test
  SOURCES checking_test.cpp desktop_test.cpp file_cache_test.cpp owner_test.cpp preferences_test.cpp sandbox_test.cpp
  LIBRARIES warmgrid_local_grid warmgrid_peer_agent nlohmann_json::nlohmann_json
  ALONE "Sandbox*")
add_dependencies(peer_test grid_app unruly_app)
