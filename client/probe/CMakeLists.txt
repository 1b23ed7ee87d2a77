weightd_layer(weightd_probing
  SOURCES bandwidth.cc buffer.cc chase.cc figures.cc gpu_chase.cc gpu_survey.cc gpu_views.cc host.cc
          model_pages.cc plan.cc records.cc request.cc survey.cc views.cc
  PUBLIC weightd_base weightd_gpu weightd_os
  PRIVATE Threads::Threads)
