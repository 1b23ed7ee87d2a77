weightd_layer(weightd_probing
  SOURCES bandwidth.cc buffer.cc chase.cc host.cc model_pages.cc plan.cc records.cc request.cc
          survey.cc views.cc
  PUBLIC weightd_base weightd_os
  PRIVATE fmt::fmt-header-only Threads::Threads)
