add_compile_options(${unoptimised})

if(WIN32)
  # Only its headers are here, so properties are skipped. -Og drops the helpers that they leave unused.
  add_library(rapidcheck INTERFACE)
  target_include_directories(rapidcheck INTERFACE support/windows)
  target_compile_options(rapidcheck INTERFACE -Og -Wno-unused-function)
else()
  find_package(GTest CONFIG REQUIRED)
  find_package(rapidcheck CONFIG REQUIRED)
endif()

# weightd_unit_tests(NAME SOURCES ... LIBRARIES ...)
#
# Builds one test program, with the helpers in support/, and gives its tests to ctest.
function(weightd_unit_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  add_dependencies(unit_tests ${name})
  target_link_libraries(${name} PRIVATE weightd_test_support ${arg_LIBRARIES})
  if(WIN32)
    add_test(NAME ${name} COMMAND wine $<TARGET_FILE:${name}>)  # Whole: Wine is slow to start one.
  else()
    gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
  endif()
endfunction()

add_subdirectory(support)
add_subdirectory(base)
add_subdirectory(os)
add_subdirectory(formats)
add_subdirectory(sources)
add_subdirectory(daemon)
add_subdirectory(gguf)
add_subdirectory(torch)
add_subdirectory(variant)
if(NOT WIN32)  # These are about /proc and /sys, POSIX paths and TLS.
  add_subdirectory(probe)
  add_subdirectory(doctor)
  add_subdirectory(service)
endif()
