add_library(warmgrid_cli STATIC
  cli/daemon.cpp cli/datasets.cpp cli/exec.cpp cli/founding.cpp cli/keys.cpp cli/knn.cpp cli/local_grid.cpp cli/local_settings.cpp
  cli/status.cpp cli/sums.cpp cli/terminal.cpp)
target_link_libraries(warmgrid_cli PUBLIC warmgrid_driver PRIVATE nlohmann_json::nlohmann_json)

add_executable(warmgrid cli/main.cpp)
target_link_libraries(warmgrid PRIVATE warmgrid_cli CLI11::CLI11)
