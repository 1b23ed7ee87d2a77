add_executable(weightd_holder holder.cc)
target_link_libraries(weightd_holder PRIVATE weightd::weightd)

add_executable(weightd_builder builder.cc)
target_link_libraries(weightd_builder PRIVATE weightd::weightd)
