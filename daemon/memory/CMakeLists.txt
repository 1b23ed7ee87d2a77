weightd_layer(weightd_memory
  SOURCES compare.cc extent.cc file_supply.cc huge_warmer.cc image.cc job.cc load.cc
          load_copy.cc migration.cc node_census.cc node_room.cc placement.cc prefetch.cc
          room_gate.cc store.cc upload_supply.cc working_set.cc
  PUBLIC weightd_sources fmt::fmt Threads::Threads
  PRIVATE weightd_sha256 spdlog::spdlog)
