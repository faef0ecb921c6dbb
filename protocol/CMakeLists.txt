# Compiles .proto files of the current folder into `target`. They include as "folder/name.pb.h".
function(warmgrid_add_messages target)
  foreach(file IN LISTS ARGN)
    file(RELATIVE_PATH proto ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
    string(REGEX REPLACE "\\.proto$" ".pb" stem ${PROJECT_BINARY_DIR}/generated/${proto})
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR}/generated -I. ${proto}
      DEPENDS ${file}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    target_sources(${target} PRIVATE ${stem}.cc)
    set_source_files_properties(${stem}.cc PROPERTIES COMPILE_OPTIONS -w SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)

add_library(warmgrid_protocol STATIC blob.cpp checksum.cpp expression.cpp files.cpp grant.cpp home.cpp invitation.cpp keys.cpp manifest.cpp placing.cpp
  stream.cpp text.cpp tree.cpp trust.cpp uplink.cpp)
warmgrid_add_messages(warmgrid_protocol batch.proto data.proto driver.proto errand.proto handshake.proto job.proto peer.proto results.proto state.proto
  trust.proto)
target_include_directories(warmgrid_protocol PUBLIC ${PROJECT_SOURCE_DIR} include)
target_include_directories(warmgrid_protocol SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(warmgrid_protocol PUBLIC protobuf::libprotobuf-lite fmt::fmt PRIVATE PkgConfig::sodium)
# xxHash is compiled in from its header, so drivers need no further library.
target_include_directories(warmgrid_protocol SYSTEM PRIVATE ${xxhash_INCLUDE_DIRS})
target_compile_definitions(warmgrid_protocol PUBLIC WARMGRID_VERSION="${PROJECT_VERSION}")

add_library(warmgrid_log STATIC log.cpp)
target_link_libraries(warmgrid_log PUBLIC warmgrid_protocol PRIVATE spdlog::spdlog)

add_subdirectory(link)
add_subdirectory(transfer)
