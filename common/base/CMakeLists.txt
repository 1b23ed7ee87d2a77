weightd_layer(weightd_base
  SOURCES dtype.cc duration.cc frame.cc numa_policy.cc size.cc text.cc
  PRIVATE fmt::fmt-header-only)
target_compile_definitions(weightd_base PUBLIC WEIGHTD_VERSION="${PROJECT_VERSION}")
