add_library(warmgrid_pages STATIC pages/page.cpp)
warmgrid_embed(warmgrid_pages pages/shared.css pages/shared.js ${WARMGRID_CHART_LIBRARY})
target_link_libraries(warmgrid_pages PUBLIC warmgrid_protocol nlohmann_json::nlohmann_json)

add_library(warmgrid_cli STATIC
  cli/audit.cpp cli/backup.cpp cli/bench.cpp cli/daemon.cpp cli/datasets.cpp cli/exec.cpp cli/founding.cpp cli/hosting.cpp cli/keys.cpp
  cli/knn.cpp cli/local_grid.cpp cli/local_settings.cpp cli/mpirun.cpp cli/peers.cpp cli/sessions.cpp cli/status.cpp
  cli/sums.cpp cli/terminal.cpp cli/foreground.cpp cli/launcher.cpp
  batch/commands.cpp batch/desk.cpp batch/helper.cpp batch/hpl.cpp batch/listings.cpp batch/loadleveler.cpp batch/own.cpp
  batch/options.cpp batch/pbs.cpp batch/slurm_control.cpp batch/slurm_fields.cpp batch/slurm_listing.cpp batch/times.cpp
  profile/analysis.cpp profile/chrome_trace.cpp profile/profile.cpp profile/recording.cpp profile/report.cpp
  watch/bench_net.cpp watch/doctor.cpp watch/listing.cpp watch/metrics.cpp watch/monitor.cpp watch/top.cpp
  web/console.cpp web/http.cpp web/job_views.cpp)
warmgrid_embed(warmgrid_cli profile/report.html profile/report.js web/console.html web/console.js web/jobs.js web/map.js)
# Beast is slow to compile, and ncurses has macros with everyday names.
set_source_files_properties(watch/top.cpp web/http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(warmgrid_cli PUBLIC warmgrid_driver warmgrid_batch warmgrid_mpi
  PRIVATE warmgrid_coordinator_core warmgrid_storage warmgrid_log warmgrid_pages Boost::headers PkgConfig::ncurses)

add_executable(warmgrid cli/main.cpp)
target_link_libraries(warmgrid PRIVATE warmgrid_cli CLI11::CLI11)
warmgrid_optimise_lightly(warmgrid_pages warmgrid_cli warmgrid)

# The folder that `warmgrid job path` prints.
file(MAKE_DIRECTORY ${WARMGRID_APP_DIRECTORY}/batch)
foreach(name sbatch srun squeue scancel sinfo sacct scontrol qsub qstat qdel qhold qrls pbsnodes
    llsubmit llq llcancel llhold llstatus llclass)
  file(CREATE_LINK ../../../bin/warmgrid ${WARMGRID_APP_DIRECTORY}/batch/${name} SYMBOLIC)
endforeach()
