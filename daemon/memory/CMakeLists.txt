weightd_layer(weightd_memory
  SOURCES compare.cc copier.cc extent.cc huge_warmer.cc image.cc job.cc load.cc migration.cc
          node_census.cc node_room.cc placement.cc prefetch.cc room_gate.cc store.cc working_set.cc
  PUBLIC weightd_formats fmt::fmt Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog)
