weightd_unit_tests(gguf_sbs_test
  SOURCES gguf_test.cc sbs_test.cc writers.cc
  LIBRARIES weightd_formats)
target_include_directories(gguf_sbs_test PRIVATE ${PROJECT_SOURCE_DIR})
