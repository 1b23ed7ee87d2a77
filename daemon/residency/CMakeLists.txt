weightd_layer(weightd_residency
  SOURCES budget.cc heat_sampler.cc path_linker.cc prefetcher.cc segment_locker.cc source_check.cc
  PUBLIC weightd_policy weightd_state
  PRIVATE spdlog::spdlog)
