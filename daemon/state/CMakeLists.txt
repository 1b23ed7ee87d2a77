weightd_layer(weightd_state
  SOURCES adoption.cc checkpoint_codec.cc codec.cc envelope.cc folder.cc saver.cc
  PUBLIC weightd_policy
  PRIVATE weightd_saved_proto weightd_wire PkgConfig::xxhash spdlog::spdlog)
