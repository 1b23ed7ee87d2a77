weightd_unit_tests(formats_test
  SOURCES onnx_test.cc safetensors_test.cc
  LIBRARIES weightd_formats)
