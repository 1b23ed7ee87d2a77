add_subdirectory(double)

add_executable(weightd_uploads uploads.cc)
target_link_libraries(weightd_uploads PRIVATE weightd::weightd weightd_gpu fmt::fmt)
