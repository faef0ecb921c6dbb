foreach(file install upgrade)
  add_test(NAME Release.${file} COMMAND /usr/bin/python3 -B -m pytest -q -p no:cacheprovider --tb=short --durations=3
    ${CMAKE_CURRENT_SOURCE_DIR}/${file}_test.py)
  set_tests_properties(Release.${file} PROPERTIES TIMEOUT 600 ENVIRONMENT "WARMGRID_BUILD=${PROJECT_BINARY_DIR}")
endforeach()
