weightd_layer(weightd_catalog
  SOURCES admission.cc arrangement.cc budget.cc catalog.cc events.cc guarantee.cc inspection.cc
          inventory.cc keep_plan.cc keeper.cc loader.cc mover.cc names.cc numa_plan.cc offer.cc
          patrol.cc prefetcher.cc pressure.cc publisher.cc report.cc sampler.cc sharing.cc
          source_check.cc verification.cc
  PUBLIC weightd_memory weightd_variant weightd_wire absl::any_invocable spdlog::spdlog
  PRIVATE PkgConfig::xxhash)
