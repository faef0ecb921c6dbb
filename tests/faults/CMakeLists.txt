foreach(file peer_damage audits coordinator_damage restore access programs stalls)
  add_test(NAME Faults.${file} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider --tb=short --durations=3
    ${CMAKE_CURRENT_SOURCE_DIR}/${file}_test.py)
  set_tests_properties(Faults.${file} PROPERTIES TIMEOUT 600 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endforeach()
