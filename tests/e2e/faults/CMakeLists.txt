warmgrid_add_pytests(Faults peer_damage audits coordinator_damage restore access programs environments stalls jobs steps step_limit launchers
  workflows archive)

# Volunteers' programs run at idle priority, and would starve beside other tests.
add_test(NAME Faults.on_volunteers WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${pytest} jobs_test.py steps_test.py launchers_test.py snapshot_memory_test.py)
set_tests_properties(Faults.on_volunteers PROPERTIES TIMEOUT 600 RUN_SERIAL ON
  ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;ON_VOLUNTEERS=1")
if(WARMGRID_SANITIZE)  # where those four files take ten minutes on their own
  set_tests_properties(Faults.on_volunteers PROPERTIES TIMEOUT 1800)
endif()

add_test(NAME Faults.failover WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND unshare --map-root-user --net ${pytest} failover_test.py -k befalls)
add_test(NAME Faults.standbys WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND unshare --map-root-user --net ${pytest} failover_test.py -k "not befalls")
set_tests_properties(Faults.failover Faults.standbys PROPERTIES TIMEOUT 600 COST 10
  ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
# Its MPI job crawls beside other tests, since each of its many rounds waits for a core.
set_tests_properties(Faults.failover PROPERTIES RUN_SERIAL ON)
