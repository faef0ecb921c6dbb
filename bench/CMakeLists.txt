# warmgrid_add_bench(NAME SOURCES file... LIBRARIES target...) builds build/bench/NAME for scripts/bench.
function(warmgrid_add_bench name)
  cmake_parse_arguments(PARSE_ARGV 1 bench "" "" "SOURCES;LIBRARIES")
  add_executable(bench_${name} ${bench_SOURCES})
  target_link_libraries(bench_${name} PRIVATE warmgrid_local_grid ${bench_LIBRARIES})
  set_target_properties(bench_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
endfunction()

# A library of its own, so that these flags reach nothing else and the kernel's flags do not reach it.
add_library(plain_scan STATIC plain_scan.cpp)
target_include_directories(plain_scan PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(plain_scan PRIVATE
  -O3 -march=native -ffp-contract=fast -fassociative-math -fno-signed-zeros -fno-trapping-math)

warmgrid_add_bench(scan SOURCES scan.cpp LIBRARIES plain_scan warmgrid_knn_search)
warmgrid_add_bench(churn SOURCES churn.cpp)
warmgrid_add_bench(owner SOURCES owner.cpp LIBRARIES nlohmann_json::nlohmann_json PkgConfig::systemd)
add_dependencies(bench_owner grid_app)
warmgrid_add_bench(watching SOURCES watching.cpp LIBRARIES nlohmann_json::nlohmann_json)
warmgrid_add_bench(scaling SOURCES scaling.cpp)
warmgrid_add_bench(batch SOURCES batch.cpp)
warmgrid_add_bench(soak SOURCES soak.cpp)
add_dependencies(bench_soak grid_app)
warmgrid_add_bench(delay SOURCES delay.cpp LIBRARIES nlohmann_json::nlohmann_json)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
add_executable(mpi_rounds mpi_rounds.c)
target_link_libraries(mpi_rounds PRIVATE PkgConfig::mpich)
warmgrid_add_bench(resilient SOURCES resilient.cpp)
add_dependencies(bench_resilient mpi_rounds)

# What scripts/rivals runs.
add_library(rival_work SHARED rivals/work.cpp)
target_link_libraries(rival_work PRIVATE plain_scan)
add_executable(rival_app rivals/app.cpp rivals/work.cpp)
target_link_libraries(rival_app PRIVATE warmgrid::worker plain_scan)
add_executable(ours rivals/ours.cpp)
target_link_libraries(ours PRIVATE warmgrid_local_grid nlohmann_json::nlohmann_json)
target_include_directories(rival_work PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(rival_app PRIVATE ${PROJECT_SOURCE_DIR})
add_custom_target(rivals DEPENDS ours rival_work rival_app)
pkg_check_modules(open_mpi IMPORTED_TARGET ompi-c)
if(open_mpi_FOUND)
  add_executable(rival_mpi rivals/mpi.cpp)
  set_target_properties(rival_mpi PROPERTIES OUTPUT_NAME mpi COMPILE_DEFINITIONS OMPI_SKIP_MPICXX)
  target_link_libraries(rival_mpi PRIVATE PkgConfig::open_mpi rival_work fmt::fmt)
  add_dependencies(rivals rival_mpi)
endif()
