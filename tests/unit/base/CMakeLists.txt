weightd_unit_tests(base_test SOURCES numbers_test.cc text_test.cc LIBRARIES weightd_base)
