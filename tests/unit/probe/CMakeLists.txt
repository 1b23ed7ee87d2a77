weightd_unit_tests(probe_test
  SOURCES measure_test.cc plan_test.cc report_test.cc
  LIBRARIES weightd_probing)
