weightd_layer(weightd_catalog
  SOURCES admission.cc catalog.cc events.cc inspection.cc inventory.cc loader.cc report.cc
          verification.cc
  PUBLIC weightd_memory weightd_wire absl::any_invocable spdlog::spdlog
  PRIVATE PkgConfig::xxhash)
