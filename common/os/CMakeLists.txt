set(either anonymous_memory.cc driver_library.cc file.cc folder.cc hardware.cc interruption.cc
           mapping.cc memory_file.cc new_folder.cc page_nodes.cc paths.cc platform.cc
           pressure_alarm.cc process.cc rpc.cc scatter.cc socket.cc terminal.cc topology.cc)
set(only_linux alarm.cc checkup.cc cycle_counter.cc fence.cc group.cc hang_up.cc host_memory.cc
               launch.cc mappers.cc maps.cc mounts.cc ownership.cc page_table.cc posix.cc)
set(only_windows accounts.cc announcement.cc pinning.cc section.cc security.cc unsupported.cc
                 utf8_paths.cc win32.cc working_set.cc)
set(sources ${either} ${only_${WEIGHTD_OS}})
list(TRANSFORM sources PREPEND ${WEIGHTD_OS}/)

weightd_layer(weightd_os
  SOURCES fence.cc file.cc locate.cc read_ahead.cc socket.cc topology.cc ${sources}
  PUBLIC weightd_base
  PRIVATE Boost::headers Threads::Threads weightd_system ${CMAKE_DL_LIBS})

# The client library must carry nothing of what follows.
if(WEIGHTD_DAEMON)
  add_library(weightd_sha256 STATIC ${WEIGHTD_OS}/sha256.cc)
  target_link_libraries(weightd_sha256 PUBLIC weightd_os PRIVATE weightd_crypto fmt::fmt)
  add_subdirectory(async)
endif()
