weightd_layer(weightd_sources
  SOURCES checkpoint.cc choice.cc components.cc downloads.cc folder.cc hub_cache.cc json.cc
          model_name.cc ollama_store.cc rivals.cc selection.cc shards.cc side_files.cc unparsed.cc
          weight_name.cc
  PUBLIC weightd_formats
  PRIVATE fmt::fmt Boost::json)
