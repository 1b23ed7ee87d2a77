weightd_layer(weightd_server
  SOURCES api.cc attach_server.cc attach_session.cc event_loop.cc grpc_server.cc
  PUBLIC weightd_catalog
  PRIVATE weightd_grpc gRPC::grpc++_reflection Boost::headers)
