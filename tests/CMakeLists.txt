include(GoogleTest)
add_custom_target(unit_tests)

# Tests spend their time being compiled, not being run. The code under test keeps its own flags.
set(unoptimised -O0 -U_FORTIFY_SOURCE -fno-stack-protector)

add_subdirectory(unit)
if(WIN32)
  add_subdirectory(windows)
  return()
endif()
add_subdirectory(gpu)
add_subdirectory(client)
add_subdirectory(e2e)
add_subdirectory(${PROJECT_SOURCE_DIR}/deploy/demo ${PROJECT_BINARY_DIR}/deploy/demo)

# Their tiers ask for these by name.
foreach(tier bench fuzz guest stress)
  add_subdirectory(${tier} EXCLUDE_FROM_ALL)
endforeach()
