weightd_layer(weightd_variant
  SOURCES blueprint.cc config.cc convert.cc gather.cc model_folder.cc narrowing.cc padding.cc
          refusals.cc source_window.cc variant.cc variant_supply.cc
  PUBLIC weightd_memory
  PRIVATE Boost::json)
target_include_directories(weightd_variant SYSTEM PRIVATE ${HWY_INCLUDE_DIR})
# It includes itself.
set_source_files_properties(convert.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
