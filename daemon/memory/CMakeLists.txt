weightd_layer(weightd_memory
  SOURCES alarms.cc compare.cc extent.cc file_supply.cc fingerprint.cc huge_warmer.cc image.cc
          job.cc load.cc load_copy.cc migration.cc node_census.cc node_room.cc placement.cc
          prefetch.cc room_gate.cc store.cc upload_supply.cc working_set.cc
  PUBLIC weightd_sources fmt::fmt Threads::Threads
  PRIVATE weightd_sha256 PkgConfig::xxhash spdlog::spdlog)
set_target_properties(weightd_memory PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
