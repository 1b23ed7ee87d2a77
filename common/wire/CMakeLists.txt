weightd_layer(weightd_wire
  SOURCES descriptors.cc
  PUBLIC weightd_sources weightd_proto fmt::fmt)
