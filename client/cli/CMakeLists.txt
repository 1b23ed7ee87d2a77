weightd_layer(weightd_cli
  SOURCES attachment.cc daemon.cc describe.cc export_plan.cc json.cc member_load.cc metadata_view.cc
          outline.cc output.cc placement_view.cc progress_bar.cc reach.cc screen.cc
          source_arguments.cc statistics.cc status_view.cc strip.cc summary.cc table.cc
          tensor_table.cc top_view.cc warming.cc weight_paths.cc who_view.cc
          commands/cat.cc commands/complete.cc commands/completion.cc commands/doctor.cc
          commands/evict.cc commands/export.cc commands/inspect.cc commands/load.cc
          commands/manual.cc commands/metadata.cc commands/move.cc commands/path.cc commands/pin.cc
          commands/prefetch.cc commands/probe.cc commands/reload.cc commands/segments.cc
          commands/stats.cc commands/status.cc commands/tensors.cc commands/top.cc
          commands/unload.cc commands/verify.cc commands/wait.cc commands/watch.cc commands/who.cc
          doctor/checks.cc doctor/diagnosis.cc doctor/facts.cc doctor/memory_checks.cc
          doctor/permission_checks.cc
  PUBLIC weightd_proto weightd_sources fmt::fmt
  PRIVATE weightd_client weightd_grpc weightd_probing weightd_wire
          Threads::Threads)
if(WIN32)  # gRPC brings in windows.h, whose macros would rename protobuf's GetMessage for the rest.
  set_source_files_properties(daemon.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

add_executable(weightctl main.cc ${WEIGHTD_RESOURCES})
target_link_libraries(weightctl PRIVATE weightd_cli CLI11::CLI11)
install(TARGETS weightctl COMPONENT daemon)
