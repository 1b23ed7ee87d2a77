weightd_layer(weightd_torch_writer
  SOURCES writer.cc
  PRIVATE fmt::fmt)
weightd_unit_tests(torch_test
  SOURCES torch_test.cc
  LIBRARIES weightd_formats weightd_torch_writer)
