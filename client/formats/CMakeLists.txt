add_library(warmgrid_formats STATIC
  element.cpp format.cpp idx.cpp input.cpp joiner.cpp lines.cpp literal.cpp npy.cpp signs.cpp source.cpp
  splitter.cpp vector_text.cpp vectors.cpp)
target_link_libraries(warmgrid_formats PUBLIC warmgrid_protocol PRIVATE ZLIB::ZLIB)
