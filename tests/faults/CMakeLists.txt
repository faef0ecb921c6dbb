foreach(file peer_damage audits coordinator_damage restore access programs stalls jobs steps step_limit launchers)
  add_test(NAME Faults.${file} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider --tb=short --durations=3
    ${CMAKE_CURRENT_SOURCE_DIR}/${file}_test.py)
  set_tests_properties(Faults.${file} PROPERTIES TIMEOUT 600 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endforeach()

# Volunteers' programs run at idle priority, and would starve beside other tests.
add_test(NAME Faults.on_volunteers WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider --tb=short jobs_test.py steps_test.py launchers_test.py)
set_tests_properties(Faults.on_volunteers PROPERTIES TIMEOUT 600 RUN_SERIAL ON
  ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;ON_VOLUNTEERS=1")
