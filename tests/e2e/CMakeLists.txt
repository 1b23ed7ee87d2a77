add_executable(weightd_holder holder.cc)
target_link_libraries(weightd_holder PRIVATE weightd::weightd)
