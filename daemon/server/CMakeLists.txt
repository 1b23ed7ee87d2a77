# A target of its own, so that Beast is not compiled again when the catalog changes.
weightd_layer(weightd_listener
  SOURCES connection.cc http.cc listener.cc relay.cc
  PUBLIC weightd_base weightd_os_async
  PRIVATE spdlog::spdlog)

weightd_layer(weightd_server
  SOURCES api.cc attach_server.cc attach_session.cc exposition.cc grpc_log.cc grpc_server.cc
          metrics.cc metrics_server.cc status.cc
  PUBLIC weightd_catalog weightd_listener weightd_wire
  PRIVATE weightd_grpc gRPC::grpc++_reflection spdlog::spdlog)
