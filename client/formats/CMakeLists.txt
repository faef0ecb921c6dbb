add_library(warmgrid_formats STATIC
  archive.cpp cells.cpp encoding.cpp odd_rows.cpp
  element.cpp format.cpp idx.cpp input.cpp joiner.cpp lines.cpp literal.cpp npy.cpp signs.cpp source.cpp
  folders.cpp records.cpp splitter.cpp table.cpp table_numbers.cpp transposer.cpp vector_text.cpp vectors.cpp)
target_link_libraries(warmgrid_formats PUBLIC warmgrid_protocol PRIVATE ZLIB::ZLIB PkgConfig::zstd PkgConfig::archive)
set_source_files_properties(npy.cpp vector_text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
