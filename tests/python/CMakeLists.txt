foreach(file codec rounds failures state files examples)
  add_test(NAME Python.${file} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider --tb=short --durations=3
    ${CMAKE_CURRENT_SOURCE_DIR}/${file}_test.py)
  set_tests_properties(Python.${file} PROPERTIES TIMEOUT 600 ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endforeach()
