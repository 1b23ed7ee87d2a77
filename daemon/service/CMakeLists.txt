weightd_layer(weightd_settings
  SOURCES settings.cc config/converters.cc config/document.cc config/findings.cc config/folders.cc
          config/keys.cc config/listeners.cc config/models.cc config/options.cc
          config/resolve.cc config/section.cc
          ${WEIGHTD_OS}/pem.cc
  PUBLIC weightd_server spdlog::spdlog
  PRIVATE CLI11::CLI11 weightd_crypto PkgConfig::xxhash tomlplusplus::tomlplusplus)

weightd_layer(weightd_service
  SOURCES daemon.cc difference.cc tcp_listeners.cc ${WEIGHTD_OS}/endpoints.cc
  PUBLIC weightd_server weightd_settings
  PRIVATE gRPC::grpc++)

if(WIN32)
  find_program(WINDMC x86_64-w64-mingw32-windmc REQUIRED)
  add_custom_command(OUTPUT messages.rc
    COMMAND ${WINDMC} ${CMAKE_CURRENT_SOURCE_DIR}/windows/messages.mc DEPENDS windows/messages.mc)
  # Some linkers take only one file of resources.
  file(CONFIGURE OUTPUT weightd.rc
       CONTENT "#include \"${WEIGHTD_RESOURCES}\"\n#include \"messages.rc\"\n")
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/weightd.rc PROPERTIES
    OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/messages.rc
    INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR};${PROJECT_SOURCE_DIR}/deploy/windows")
  add_executable(weightd windows/event_log.cc windows/installation.cc windows/main.cc
                 windows/registration.cc windows/scm.cc ${CMAKE_CURRENT_BINARY_DIR}/weightd.rc)
else()
  add_executable(weightd linux/main.cc linux/systemd.cc)
endif()
target_link_libraries(weightd PRIVATE weightd_service weightd_manager CLI11::CLI11)
install(TARGETS weightd COMPONENT daemon)
