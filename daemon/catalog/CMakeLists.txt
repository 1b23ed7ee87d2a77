weightd_layer(weightd_catalog
  SOURCES attaching.cc catalog.cc
  PUBLIC weightd_load
  PRIVATE spdlog::spdlog)
