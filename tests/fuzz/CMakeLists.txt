# Other builds have the targets only so that clang-tidy checks them, and they cannot rot.
function(weightd_fuzzer name source)
  if(WEIGHTD_SANITIZE MATCHES "fuzzer")
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${source})
  endif()
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
endfunction()

weightd_fuzzer(formats formats.cc weightd_wire)
weightd_fuzzer(attach attach.cc weightd_server weightd_client_core Boost::headers)
