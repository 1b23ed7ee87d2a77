weightd_layer(weightd_os
  SOURCES linux/file.cc linux/folder.cc linux/host_memory.cc linux/mapping.cc linux/page_table.cc
          linux/paths.cc linux/posix.cc linux/pressure_alarm.cc linux/process.cc
          linux/socket.cc locate.cc
          linux/terminal.cc
  PUBLIC weightd_base
  PRIVATE fmt::fmt-header-only Boost::headers Threads::Threads)
