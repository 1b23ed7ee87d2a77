# The client library uses only headers of these, so it carries no dependency into an engine.
find_package(Boost 1.81 CONFIG REQUIRED)
find_package(fmt REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(weightd_fmt SYSTEM INTERFACE
  $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)

if(WEIGHTD_DAEMON)
  find_package(spdlog REQUIRED)
  find_path(HWY_INCLUDE_DIR hwy/highway.h REQUIRED)  # Headers only: convert.cc says why.
  find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS json)
  find_package(Protobuf MODULE REQUIRED)
  find_package(gRPC CONFIG REQUIRED QUIET)
  find_package(CLI11 REQUIRED)
  find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
  pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
  find_package(tomlplusplus REQUIRED)
  target_link_libraries(weightd_crypto INTERFACE OpenSSL::Crypto OpenSSL::SSL)
  target_link_libraries(weightd_manager INTERFACE PkgConfig::systemd)
endif()
