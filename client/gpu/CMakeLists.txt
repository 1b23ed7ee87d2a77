weightd_layer(weightd_gpu
  SOURCES cuda.cc device.cc nvml.cc
  PUBLIC weightd_base weightd_os)
