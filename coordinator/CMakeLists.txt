add_library(warmgrid_coordinator_core STATIC
  core/blame.cpp core/calls.cpp core/calls_on_datasets.cpp core/calls_on_members.cpp
  core/confinement.cpp core/core.cpp core/datasets.cpp core/dispatcher.cpp core/driver_desk.cpp
  core/jury.cpp core/membership.cpp core/origin.cpp core/outbox.cpp core/peer_desk.cpp core/placement.cpp core/rebalance.cpp
  core/replicas.cpp core/roster.cpp core/rounds.cpp core/serving.cpp core/sessions.cpp core/slices.cpp core/status.cpp
  core/watchdog.cpp core/job_book.cpp core/jobs.cpp core/seating.cpp core/steered_jobs.cpp
  core/batch_jobs.cpp core/fitting.cpp core/job_listing.cpp core/queues.cpp core/scheduler.cpp core/units.cpp
  core/auditor.cpp core/doubts.cpp core/orphans.cpp core/rounding.cpp core/rounds_checking.cpp core/unit_dependencies.cpp core/repair_log.cpp
  core/state_log.cpp core/state_news.cpp core/state_poll.cpp core/states.cpp)
warmgrid_add_messages(warmgrid_coordinator_core core/records.proto)
target_link_libraries(warmgrid_coordinator_core PUBLIC warmgrid_protocol)

add_executable(warmgrid-coordinator server/main.cpp server/server.cpp)
target_link_libraries(warmgrid-coordinator PRIVATE
  warmgrid_coordinator_core warmgrid_blob_server warmgrid_link warmgrid_log CLI11::CLI11)
