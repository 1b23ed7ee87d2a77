weightd_layer(weightd_cli
  SOURCES daemon.cc describe.cc json.cc output.cc progress_bar.cc status_view.cc table.cc
          tensor_table.cc
          commands/cat.cc commands/load.cc commands/metadata.cc commands/path.cc commands/status.cc
          commands/tensors.cc commands/unload.cc commands/watch.cc
  PUBLIC weightd_base weightd_proto fmt::fmt
  PRIVATE weightd_client weightd_grpc weightd_os weightd_wire)

add_executable(weightctl main.cc)
target_link_libraries(weightctl PRIVATE weightd_cli CLI11::CLI11)
install(TARGETS weightctl COMPONENT daemon)
