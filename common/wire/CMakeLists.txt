weightd_layer(weightd_wire
  SOURCES descriptors.cc
  PUBLIC weightd_formats weightd_proto fmt::fmt)
