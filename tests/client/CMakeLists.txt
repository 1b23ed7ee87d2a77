add_compile_options(${unoptimised})

weightd_layer(weightd_fake_daemon
  SOURCES fake_daemon.cc served_model.cc
  PUBLIC weightd::weightd weightd_os weightd_proto weightd_test_support)

weightd_unit_tests(client_tests
  SOURCES model_test.cc numa_test.cc prefetch_test.cc protocol_test.cc publish_test.cc
  LIBRARIES weightd_fake_daemon)

# Linking the double makes it the libcuda.so.1 that the library finds.
weightd_unit_tests(transfer_tests
  SOURCES copy_test.cc pipeline_test.cc upload_test.cc
  LIBRARIES weightd_fake_daemon weightd_client_core cuda_double)
