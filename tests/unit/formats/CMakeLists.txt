weightd_unit_tests(formats_test
  SOURCES checkpoint_test.cc folder_test.cc safetensors_test.cc
  LIBRARIES weightd_formats)
