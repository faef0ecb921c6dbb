add_library(warmgrid_formats STATIC
  element.cpp format.cpp idx.cpp input.cpp joiner.cpp lines.cpp literal.cpp npy.cpp signs.cpp source.cpp
  splitter.cpp vector_text.cpp vectors.cpp)
target_link_libraries(warmgrid_formats PUBLIC warmgrid_protocol PRIVATE ZLIB::ZLIB)
set_source_files_properties(npy.cpp vector_text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
