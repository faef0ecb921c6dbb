warmgrid_target(warmgrid_pages LIGHT FOLDERS pages PUBLIC warmgrid_protocol nlohmann_json::nlohmann_json)
warmgrid_embed(warmgrid_pages pages/shared.css pages/shared.js ${WARMGRID_CHART_LIBRARY})
warmgrid_target(warmgrid_console_support LIGHT FOLDERS support PUBLIC warmgrid_driver nlohmann_json::nlohmann_json)

# ncurses has macros with everyday names.
warmgrid_target(warmgrid_commands LIGHT
  FOLDERS commands/batch commands/bench commands/data commands/grid profile watch web ALONE watch/top.cpp
  PUBLIC warmgrid_console_support warmgrid_http warmgrid_mpi
  PRIVATE warmgrid_failover warmgrid_storage warmgrid_log warmgrid_pages Boost::headers ${ncurses_LINK_LIBRARIES})
set_target_properties(warmgrid_commands PROPERTIES UNITY_BUILD_BATCH_SIZE 22)
warmgrid_embed(warmgrid_commands profile/report.html profile/report.js web/console.html web/console.js web/jobs.js web/map.js)
warmgrid_target(warmgrid PROGRAM LIGHT FOLDERS . flags PRIVATE warmgrid_commands CLI11::CLI11)

# The folder that `warmgrid job path` prints.
file(MAKE_DIRECTORY ${WARMGRID_APP_DIRECTORY}/batch)
foreach(name sbatch srun squeue scancel sinfo sacct sacctmgr scontrol qsub qstat qdel qhold qrls pbsnodes
    llsubmit llq llcancel llhold llstatus llclass)
  file(CREATE_LINK ../../../bin/warmgrid ${WARMGRID_APP_DIRECTORY}/batch/${name} SYMBOLIC)
endforeach()
