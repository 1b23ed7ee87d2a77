weightd_layer(weightd_state
  SOURCES checkpoint_codec.cc envelope.cc folder.cc
  PUBLIC weightd_sources weightd_saved_proto fmt::fmt
  PRIVATE PkgConfig::xxhash)
