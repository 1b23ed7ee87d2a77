add_executable(weightd_workload workload.cc)
target_link_libraries(weightd_workload PRIVATE weightd::weightd weightd_base fmt::fmt)

add_executable(weightd_witness witness.cc)
target_link_libraries(weightd_witness PRIVATE weightd::weightd weightd_base fmt::fmt)
