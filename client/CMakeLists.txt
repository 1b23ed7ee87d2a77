add_subdirectory(gpu)
add_subdirectory(src)

add_library(weightd_client SHARED src/api.cc)
add_library(weightd::weightd ALIAS weightd_client)
target_link_libraries(weightd_client PRIVATE weightd_client_core)
target_include_directories(weightd_client PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set_target_properties(weightd_client PROPERTIES
  OUTPUT_NAME weightd
  EXPORT_NAME weightd
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}
  INSTALL_RPATH "")
include(${PROJECT_SOURCE_DIR}/cmake/ClientPackage.cmake)

if(WIN32)
  # weightd.dll and weightd.lib, as programs built with MSVC expect.
  set_target_properties(weightd_client PROPERTIES
    PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib DEFINE_SYMBOL WEIGHTD_BUILDING_DLL)
else()
  # Hidden visibility alone would still export the standard library's templates.
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/src/exports.map)
  target_link_options(weightd_client PRIVATE LINKER:--version-script=${exports})
  set_target_properties(weightd_client PROPERTIES LINK_DEPENDS ${exports})
  add_subdirectory(preload)
  add_subdirectory(python)
endif()
