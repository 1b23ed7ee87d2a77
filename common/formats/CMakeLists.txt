weightd_layer(weightd_formats
  SOURCES checkpoint.cc choice.cc cursor.cc detect.cc folder.cc gguf.cc hub_cache.cc json.cc
          mistakes.cc model_name.cc ollama_store.cc pipeline.cc reader.cc safetensors.cc
          safetensors_layout.cc sbs.cc selection.cc shards.cc side_files.cc weight_name.cc
  PUBLIC weightd_base weightd_os
  PRIVATE fmt::fmt Boost::json)
add_subdirectory(torch)
