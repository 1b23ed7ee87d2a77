# The Python package is plain Python beside a copy of the client library, which it calls with ctypes.
if(SKBUILD)
  install(PROGRAMS $<TARGET_FILE:weightd_client> DESTINATION weightd RENAME libweightd.so
          COMPONENT python)
  install(PROGRAMS $<TARGET_FILE:weightd_preload> DESTINATION weightd COMPONENT python)
  return()
endif()

# Links make python/ in the build folder importable, and never stale.
set(package ${PROJECT_BINARY_DIR}/python/weightd)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS weightd/*.py)
foreach(target IN LISTS modules ITEMS
        ${CMAKE_CURRENT_SOURCE_DIR}/weightd/py.typed
        ${CMAKE_CURRENT_SOURCE_DIR}/weightd/onnxruntime
        ${CMAKE_CURRENT_SOURCE_DIR}/weightd/transformers
        ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libweightd.so
        ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libweightd_preload.so)
  get_filename_component(name ${target} NAME)
  if(NOT IS_SYMLINK ${package}/${name})
    file(CREATE_LINK ${target} ${package}/${name} SYMBOLIC)
  endif()
endforeach()
