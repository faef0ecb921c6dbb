# The package is laid out in build/python, for Debian's python3.
set(package ${PROJECT_BINARY_DIR}/python/warmgrid)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/warmgrid warmgrid/*.py warmgrid/*.pyi warmgrid/py.typed)
foreach(file IN LISTS sources)
  add_custom_command(OUTPUT ${package}/${file} DEPENDS warmgrid/${file}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/warmgrid/${file} ${package}/${file})
endforeach()
list(TRANSFORM sources PREPEND ${package}/)
add_custom_target(warmgrid_python DEPENDS ${sources})

foreach(side driver worker)
  Python3_add_library(warmgrid_python_${side} MODULE WITH_SOABI ${side}_module.cpp)
  target_link_libraries(warmgrid_python_${side} PRIVATE warmgrid::${side} pybind11::headers)
  target_link_options(warmgrid_python_${side} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(warmgrid_python_${side} PROPERTIES
    OUTPUT_NAME _${side} LIBRARY_OUTPUT_DIRECTORY ${package} CXX_VISIBILITY_PRESET hidden)
  add_dependencies(warmgrid_python warmgrid_python_${side})
endforeach()
