add_executable(weightd_probe probe.cc)
target_link_libraries(weightd_probe PRIVATE weightd::weightd weightd_base weightd_grpc fmt::fmt)

add_executable(weightd_header_probe header_probe.cc)
target_link_libraries(weightd_header_probe PRIVATE weightd_sources fmt::fmt)

add_executable(weightd_copy_probe copy_probe.cc)
target_link_libraries(weightd_copy_probe PRIVATE weightd::weightd weightd_base fmt::fmt)

add_subdirectory(convert)
