string(TOLOWER ${CMAKE_SYSTEM_NAME} WEIGHTD_OS)  # The folder that has its sources.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let every checkout share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
if(WIN32)
  add_compile_definitions(_WIN32_WINNT=0x0A00 WIN32_LEAN_AND_MEAN NOMINMAX NOGDI)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wa,-mbig-obj>)
  add_link_options(-static -s -Wl,--gc-sections -B${PROJECT_SOURCE_DIR}/cmake/windows
                   -fno-use-linker-plugin)
  add_link_options(-Wl,--stack,8388608)  # What a thread has on Linux.
  set(WEIGHTD_RESOURCES ${PROJECT_SOURCE_DIR}/deploy/windows/manifest.rc)
  enable_language(RC)
else()
  add_link_options(-Wl,--gc-sections -Wl,--as-needed)
endif()

# The daemon parses files from the internet. Sanitizers do not see into fortified calls.
add_compile_options(-fstack-protector-strong)
add_link_options(-fstack-protector-strong)
if(NOT WEIGHTD_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=$<IF:$<PLATFORM_ID:Windows>,2,3>)
endif()
if(NOT WIN32)  # There lld asks for ASLR and DEP by itself.
  include(CheckPIESupported)
  check_pie_supported()
  add_compile_options(-fstack-clash-protection)
  add_link_options(-Wl,-z,relro -Wl,-z,now -Wl,-z,noexecstack)
endif()

if(WEIGHTD_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 raises these inside std::string and std::variant (its bugs 105329 and 105562).
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
  # And this in the frames of Asio's coroutines, once their operator new is inlined.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-mismatched-new-delete>)
endif()

if(WEIGHTD_SANITIZE)
  add_compile_options(-fsanitize=${WEIGHTD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WEIGHTD_SANITIZE})
  if(WEIGHTD_SANITIZE MATCHES "undefined")
    # This check probes memory through a pipe, so it faults sound objects once descriptors run out.
    add_compile_options(-fno-sanitize=vptr)
  endif()
endif()
