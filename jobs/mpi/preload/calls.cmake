# Lists, as CALL(name), the calls in either MPI's header that could involve another rank. The library takes each
# over, and stops the job at those that it does not support.

set(shared_handles "Comm|Group|Request|Message|Win|File|Session")
# These take such a handle, but the real library does right by them in one process.
set(local_calls
  "Pack.*" "Unpack.*" "Attr_(put|delete)" "Errhandler_.*" "Keyval_.*" "(Comm|Group|Request|Win)_(c2f|f2c)"
  "Comm_[gs]et_(name|info|errhandler)" "Comm_(set_attr|delete_attr|call_errhandler|get_parent)")
list(JOIN local_calls "|" local_calls)
# These take none, or are newer than the headers.
set(other_calls
  Init Init_thread Finalize Abort Query_thread Is_thread_main Get_processor_name Type_free Op_free File_delete
  Open_port Close_port Publish_name Unpublish_name Lookup_name
  Request_get_status_all Request_get_status_any Request_get_status_some)
set(extensions Stream_comm_create Stream_comm_create_multiplex Threadcomm_init Request_is_complete)

function(warmgrid_list_calls output)
  set(calls ${other_calls})
  foreach(mpi mpich openmpi)
    execute_process(
      COMMAND ${CMAKE_C_COMPILER} -E -P ${${mpi}_CFLAGS} -include mpi.h -x c /dev/null
      OUTPUT_VARIABLE header COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX REPLACE "[][\n]" " " header "${header}")
    # A call's name follows its type, where that of a callback's type follows a bracket or ends in "function".
    string(REGEX MATCHALL "[ *]MPIX?_[A-Za-z0-9_]+ ?\\([^*;][^;]*" declarations "${header}")
    foreach(declaration IN LISTS declarations)
      string(REGEX MATCH "MPI(X?)_([A-Za-z0-9_]+) ?(.*)" unused "${declaration}")
      set(list calls)
      if(CMAKE_MATCH_1)
        set(list extensions)
      endif()
      set(call ${CMAKE_MATCH_2})
      if(CMAKE_MATCH_3 MATCHES "MPI_(${shared_handles})[ *,)]" OR call MATCHES "^(File|Message)_f2c$")
        if(NOT call MATCHES "^(${local_calls})$" AND NOT call MATCHES "_function$")
          list(APPEND ${list} ${call})
        endif()
      endif()
    endforeach()
  endforeach()
  if(NOT Win_create IN_LIST calls OR NOT File_open IN_LIST calls)
    message(FATAL_ERROR "cannot find the calls in mpi.h")
  endif()
  # Open MPI 4 has the persistent collectives as extensions. One that the standard has too is the same call.
  foreach(call IN LISTS calls)
    if(call MATCHES "_init$")
      list(APPEND extensions ${call})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES extensions)
  list(APPEND calls ${extensions})
  list(REMOVE_DUPLICATES calls)
  list(TRANSFORM calls REPLACE ".+" "CALL(\\0)\n")
  list(TRANSFORM extensions REPLACE ".+" "EXTENSION(\\0)\n")
  list(JOIN calls "" calls)
  list(JOIN extensions "" extensions)
  file(CONFIGURE OUTPUT ${output} CONTENT "${calls}${extensions}")
endfunction()
