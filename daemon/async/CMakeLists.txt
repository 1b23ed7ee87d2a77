weightd_layer(weightd_async
  SOURCES await.cc event_loop.cc scheduler.cc
  PUBLIC weightd_memory absl::any_invocable Boost::headers)
