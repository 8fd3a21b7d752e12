# The two kinds of target that the folders declare.

add_library(snug_options INTERFACE)
target_include_directories(snug_options INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
target_compile_options(snug_options INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow -Wno-missing-field-initializers>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  # GCC 12 raises this inside std::string for correct code.
  target_compile_options(snug_options INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()
if(SNUG_WERROR)
  target_compile_options(snug_options INTERFACE
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()

# snug_library(NAME SOURCES ... [PUBLIC libraries...] [PRIVATE libraries...])
function(snug_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC snug_options ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# embed(HEADER FILE...) fills in HEADER.in, where @all.js@ stands for the files of that extension, joined.
function(embed header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(file ${ARGN})
    file(READ ${file} text)
    get_filename_component(extension ${file} LAST_EXT)
    string(APPEND all${extension} "${text}")
  endforeach()
  string(CONFIGURE "${all.html}" page @ONLY)
  configure_file(${header}.in ${header} @ONLY)
endfunction()

# snug_test(NAME SOURCES ... [LIBRARIES ...] [MANUAL] [OPTIMISED])
# A GoogleTest program in build/tests. CTest runs it as one test, unless it is MANUAL. Optimising a test's own code
# costs more in the compiler than it saves in the run, so only a program that computes a lot itself is OPTIMISED.
function(snug_test name)
  cmake_parse_arguments(ARG "MANUAL;OPTIMISED" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE snug_options GTest::gmock GTest::gtest_main ${ARG_LIBRARIES})
  target_compile_options(${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-O$<AND:$<BOOL:${ARG_OPTIMISED}>,$<NOT:$<CONFIG:Debug>>>>)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  if(NOT ARG_MANUAL)
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endif()
endfunction()

# snug_simulated_test(NAME [SIMULATOR options...] COMMAND test_program arguments...)
# Runs a test program on the GPU simulator, in a build that has CUDA.
function(snug_simulated_test name)
  cmake_parse_arguments(ARG "" "" "SIMULATOR;COMMAND" ${ARGN})
  if(SNUG_HAS_CUDA)
    list(POP_FRONT ARG_COMMAND program)
    add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim.sh ${ARG_SIMULATOR} $<TARGET_FILE:${program}> ${ARG_COMMAND})
    set_tests_properties(${name} PROPERTIES
      ENVIRONMENT "GPUSIM_LIB_DIR=${PROJECT_BINARY_DIR}/gpusim;SNUG_REQUIRE_CUDA=1")
  endif()
endfunction()
