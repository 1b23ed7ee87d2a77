weightd_layer(weightd_cli
  SOURCES commands/cat.cc commands/complete.cc commands/completion.cc commands/doctor.cc
          commands/evict.cc commands/export.cc commands/inspect.cc commands/load.cc
          commands/manual.cc commands/metadata.cc commands/move.cc commands/path.cc commands/pin.cc
          commands/prefetch.cc commands/probe.cc commands/reload.cc commands/run.cc
          commands/segments.cc
          commands/source_arguments.cc commands/stats.cc commands/status.cc commands/tensors.cc
          commands/top.cc commands/unload.cc commands/verify.cc commands/wait.cc commands/watch.cc
          commands/who.cc doctor/checks.cc doctor/diagnosis.cc doctor/facts.cc
          doctor/memory_checks.cc doctor/permission_checks.cc rpc/attachment.cc rpc/daemon.cc
          rpc/member_load.cc rpc/reach.cc rpc/warming.cc terminal/output.cc terminal/progress_bar.cc
          terminal/screen.cc terminal/table.cc views/describe.cc views/json.cc
          views/metadata_view.cc views/outline.cc views/placement_view.cc views/status_view.cc
          views/strip.cc views/summary.cc views/tensor_table.cc views/top_view.cc views/who_view.cc
          weights/export_plan.cc weights/statistics.cc weights/weight_paths.cc
  PUBLIC weightd_proto weightd_sources fmt::fmt
  PRIVATE weightd_client weightd_grpc weightd_probing weightd_wire
          Threads::Threads)
if(WIN32)  # gRPC brings in windows.h, whose macros would rename protobuf's GetMessage for the rest.
  set_source_files_properties(rpc/daemon.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

add_executable(weightctl main.cc ${WEIGHTD_RESOURCES})
target_link_libraries(weightctl PRIVATE weightd_cli CLI11::CLI11)
if(NOT WIN32)
  add_dependencies(weightctl weightd_preload)
endif()
install(TARGETS weightctl COMPONENT daemon)
