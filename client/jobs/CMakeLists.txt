# What the submitter's side and the runner share.
add_library(warmgrid_job_orders STATIC mpirun_options.cpp output_names.cpp slurm_options.cpp spawn.cpp
  step_options.cpp values.cpp)
warmgrid_add_messages(warmgrid_job_orders orders.proto)
target_link_libraries(warmgrid_job_orders PUBLIC warmgrid_protocol)

add_library(warmgrid_jobs STATIC cargo.cpp environment.cpp privacy.cpp program.cpp)
target_link_libraries(warmgrid_jobs PUBLIC warmgrid_job_orders warmgrid_driver PRIVATE PkgConfig::elf)

# It travels with each job, and its libraries lie beside it there.
add_executable(warmgrid-runner runner/main.cpp runner/backlog.cpp runner/input_feed.cpp
  runner/job_variables.cpp runner/link.cpp runner/mirror.cpp runner/node.cpp runner/pmi.cpp runner/step.cpp
  runner/launcher.cpp runner/placement.cpp runner/tools.cpp)
target_link_libraries(warmgrid-runner PRIVATE warmgrid_job_orders)
target_link_options(warmgrid-runner PRIVATE LINKER:--as-needed,--disable-new-dtags)
set_target_properties(warmgrid-runner PROPERTIES
  OUTPUT_NAME runner RUNTIME_OUTPUT_DIRECTORY ${WARMGRID_APP_DIRECTORY}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/runtime:$ORIGIN/../runtime")
warmgrid_optimise_lightly(warmgrid-runner)
add_dependencies(warmgrid_apps warmgrid-runner)

add_library(warmgrid_finalize MODULE runner/finalize.c)
set_target_properties(warmgrid_finalize PROPERTIES
  PREFIX "" OUTPUT_NAME mpich-finalize LIBRARY_OUTPUT_DIRECTORY ${WARMGRID_APP_DIRECTORY})
add_dependencies(warmgrid_apps warmgrid_finalize)

add_library(warmgrid_mpi_check MODULE runner/mpi_check.c)
set_target_properties(warmgrid_mpi_check PROPERTIES
  PREFIX "" OUTPUT_NAME mpi-check LIBRARY_OUTPUT_DIRECTORY ${WARMGRID_APP_DIRECTORY})
add_dependencies(warmgrid_apps warmgrid_mpi_check)
