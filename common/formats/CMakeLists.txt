weightd_layer(weightd_formats
  SOURCES config.cc cursor.cc detect.cc gguf.cc mistakes.cc onnx.cc reader.cc safetensors.cc
          safetensors_layout.cc sbs.cc
  PUBLIC weightd_base weightd_os
  PRIVATE fmt::fmt Boost::json)
add_subdirectory(torch)
