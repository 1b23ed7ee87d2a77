weightd_unit_tests(sources_test
  SOURCES checkpoint_test.cc folder_test.cc side_files_test.cc
  LIBRARIES weightd_sources)
