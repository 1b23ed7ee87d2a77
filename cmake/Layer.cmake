# Puts a link to the current folder alone on the target's include path, so that it sees only the
# headers of the layers that it depends on.
function(weightd_view name)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  set(view ${PROJECT_BINARY_DIR}/layers/${name})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${view}/${folder} SYMBOLIC)
  target_include_directories(${name} PUBLIC ${view})
endfunction()

# weightd_layer(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]) makes the current folder a static library.
function(weightd_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(${name} STATIC ${arg_SOURCES})
  weightd_view(${name})
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# For targets that run once at a start or once a request, and compile a third sooner this way.
function(weightd_optimise_less)
  foreach(target IN LISTS ARGN)
    if(NOT WEIGHTD_SANITIZE)
      target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
    endif()
  endforeach()
endfunction()
