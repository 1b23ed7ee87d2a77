weightd_layer(weightd_wire
  SOURCES descriptors.cc
  PUBLIC weightd_sources weightd_proto fmt::fmt)

# For the core, which must not see protobuf.
weightd_layer(weightd_frames
  SOURCES attach_frames.cc
  PUBLIC weightd_sources
  PRIVATE weightd_wire)
