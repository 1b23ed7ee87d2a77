weightd_layer(weightd_model
  SOURCES arrangement.cc inventory.cc model.cc
  PUBLIC weightd_async weightd_variant
  PRIVATE weightd_frames)
