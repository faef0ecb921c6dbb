warmgrid_add_test(formats_test SOURCES records_test.cpp splitter_test.cpp vectors_test.cpp LIBRARIES warmgrid_formats ZLIB::ZLIB PkgConfig::zstd)
