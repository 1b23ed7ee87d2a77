weightd_layer(weightd_memory
  SOURCES compare.cc copier.cc huge_warmer.cc image.cc job.cc load.cc store.cc
  PUBLIC weightd_formats fmt::fmt Threads::Threads
  PRIVATE OpenSSL::Crypto)
