# find_package(warmgrid) gives warmgrid::worker for apps, and warmgrid::driver for drivers.
include(CMakeFindDependencyMacro)
find_dependency(Threads)

if(NOT TARGET warmgrid::worker)
  get_filename_component(warmgrid_PREFIX ${CMAKE_CURRENT_LIST_DIR} REALPATH)
  get_filename_component(warmgrid_PREFIX ${warmgrid_PREFIX}/../../.. ABSOLUTE)
  add_library(warmgrid::worker STATIC IMPORTED)
  add_library(warmgrid::driver SHARED IMPORTED)
  set_target_properties(warmgrid::worker PROPERTIES
    IMPORTED_LOCATION ${warmgrid_PREFIX}/lib/libwarmgrid-worker.a INTERFACE_LINK_LIBRARIES "stdc++;Threads::Threads")
  set_target_properties(warmgrid::driver PROPERTIES IMPORTED_LOCATION ${warmgrid_PREFIX}/lib/libwarmgrid-driver.so.0)
  set_target_properties(warmgrid::worker warmgrid::driver PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES ${warmgrid_PREFIX}/include INTERFACE_COMPILE_FEATURES cxx_std_20)
endif()
