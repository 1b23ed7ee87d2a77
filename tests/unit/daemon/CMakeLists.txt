weightd_unit_tests(daemon_test
  SOURCES admission_test.cc catalog_test.cc
  LIBRARIES weightd_catalog)
target_include_directories(daemon_test PRIVATE ${PROJECT_SOURCE_DIR})
