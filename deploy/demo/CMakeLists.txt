add_executable(weightd_worker worker.cc)
target_link_libraries(weightd_worker PRIVATE weightd::weightd weightd_os fmt::fmt)
