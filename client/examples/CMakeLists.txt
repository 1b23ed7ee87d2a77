# Also a project of its own: copy this folder to start from an installed weightd.
cmake_minimum_required(VERSION 3.16)
project(weightd_examples LANGUAGES C CXX)

if(NOT TARGET weightd::weightd)
  find_package(weightd 0.1 REQUIRED)
endif()

add_executable(list_tensors list_tensors.c)
target_link_libraries(list_tensors PRIVATE weightd::weightd)

add_executable(sum_tensor sum_tensor.cc)
target_compile_features(sum_tensor PRIVATE cxx_std_17)
target_link_libraries(sum_tensor PRIVATE weightd::weightd)

add_executable(prefetch_tensors prefetch_tensors.c)
target_link_libraries(prefetch_tensors PRIVATE weightd::weightd)

add_executable(show_placement show_placement.c)
target_link_libraries(show_placement PRIVATE weightd::weightd)

add_executable(matvec matvec.cc)
target_compile_features(matvec PRIVATE cxx_std_17)
target_link_libraries(matvec PRIVATE weightd::weightd)

add_executable(fuse_tensors fuse_tensors.cc)
target_compile_features(fuse_tensors PRIVATE cxx_std_17)
target_link_libraries(fuse_tensors PRIVATE weightd::weightd)
