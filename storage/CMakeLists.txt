add_library(warmgrid_storage STATIC
  blob_file.cpp blob_folder.cpp blob_keeper.cpp blob_watcher.cpp catalog.cpp disk_threads.cpp file_stamp.cpp
  lmdb.cpp page_cache.cpp trial.cpp)
target_link_libraries(warmgrid_storage PUBLIC warmgrid_protocol PRIVATE PkgConfig::lmdb Threads::Threads)

add_library(warmgrid_blob_server STATIC blob_server.cpp partial_uploads.cpp)
target_link_libraries(warmgrid_blob_server PUBLIC warmgrid_storage warmgrid_transfer)
set_source_files_properties(blob_server.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
