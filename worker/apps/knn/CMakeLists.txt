add_library(warmgrid_knn_objects OBJECT blocked.cpp direct.cpp search.cpp)
set_target_properties(warmgrid_knn_objects PROPERTIES UNITY_BUILD OFF)  # Highway includes each file again
target_include_directories(warmgrid_knn_objects PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(warmgrid_knn_objects SYSTEM PUBLIC ${hwy_INCLUDE_DIRS})
target_link_libraries(warmgrid_knn_objects PUBLIC warmgrid_worker_headers)
# A fused multiply-add would change an answer's bits on the processors that have one.
target_compile_options(warmgrid_knn_objects PUBLIC -ffp-contract=off PRIVATE -O3)
# The kernels need vectors whose length is known when compiling.
target_compile_definitions(warmgrid_knn_objects PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

add_library(warmgrid_knn_search STATIC)
target_link_libraries(warmgrid_knn_search PUBLIC warmgrid_knn_objects PkgConfig::hwy)

warmgrid_add_app(knn main.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_sources(warmgrid-knn PRIVATE cpu.cpp)
  target_link_libraries(warmgrid-knn PRIVATE warmgrid_knn_objects)
else()
  target_link_libraries(warmgrid-knn PRIVATE warmgrid_knn_search)
endif()
