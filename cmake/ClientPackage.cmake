# Installs the client library for find_package(weightd) and pkg-config. Both locate it relative to
# their own files, so an installed tree may be moved.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/weightd)
install(TARGETS weightd_client EXPORT weightd COMPONENT client)
install(DIRECTORY include/weightd TYPE INCLUDE COMPONENT client)

install(EXPORT weightd NAMESPACE weightd:: FILE weightd-targets.cmake
        DESTINATION ${package_dir} COMPONENT client)
file(CONFIGURE OUTPUT weightd-config.cmake @ONLY
     CONTENT [[include("${CMAKE_CURRENT_LIST_DIR}/weightd-targets.cmake")]])
write_basic_package_version_file(weightd-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weightd-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/weightd-config-version.cmake
        DESTINATION ${package_dir} COMPONENT client)

file(RELATIVE_PATH pc_to_include
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/weightd.pc.in weightd.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/weightd.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT client)
