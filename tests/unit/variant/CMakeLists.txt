weightd_unit_tests(variant_test
  SOURCES config_test.cc convert_test.cc supply_test.cc
  LIBRARIES weightd_variant)
target_include_directories(variant_test PRIVATE ${PROJECT_SOURCE_DIR})
