add_library(weightd_preload MODULE builds.cc early_upload.cc file_mappings.cc ggml.cc hooks.cc
                                   origins.cc weight_buffer.cc)
target_link_libraries(weightd_preload PRIVATE weightd_client_core ${CMAKE_DL_LIBS})
weightd_view(weightd_preload)

# It is loaded before the engine's libraries, which may need a newer C++ runtime than this host's.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(weightd_preload PRIVATE -static-libstdc++ -static-libgcc
                    LINKER:--no-undefined LINKER:--version-script=${exports})
set_target_properties(weightd_preload PROPERTIES LINK_DEPENDS ${exports} INSTALL_RPATH "")
install(TARGETS weightd_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT client)
