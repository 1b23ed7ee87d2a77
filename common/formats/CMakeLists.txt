weightd_layer(weightd_formats
  SOURCES checkpoint.cc detect.cc folder.cc json.cc reader.cc safetensors.cc shards.cc
          side_files.cc weight_name.cc
  PUBLIC weightd_base weightd_os
  PRIVATE fmt::fmt Boost::json)
