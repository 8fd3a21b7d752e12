# Builds for finding faults, which scripts/sanitize.sh and scripts/fuzz.sh set up. One folder may have both options.

option(SNUG_SANITIZE "Stop at the first bad access, leak or undefined behaviour (ASan and UBSan)" OFF)
option(SNUG_FUZZ "Build the libFuzzer targets of tests/fuzz, with the sanitizers; needs clang" OFF)

if(SNUG_SANITIZE OR SNUG_FUZZ)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  # Optimising instrumented code is slow. It pays for the libraries, and for the tests that compute a lot themselves.
  set(is_library "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,STATIC_LIBRARY>")
  set(level "$<OR:${is_library},$<IN_LIST:$<TARGET_PROPERTY:NAME>,op_test;plan_test;snug_fuzzer_hooks>>")
  target_compile_options(snug_options INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-O${level};-g1;-fno-omit-frame-pointer;-D_GLIBCXX_ASSERTIONS>")
  target_link_options(snug_options INTERFACE ${sanitizers})
endif()

if(SNUG_FUZZ)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    message(FATAL_ERROR "SNUG_FUZZ needs clang, and the compiler is ${CMAKE_CXX_COMPILER}. "
      "Configure a new folder with CXX=clang++, or run scripts/fuzz.sh.")
  endif()
  # Coverage steers the fuzzers, and slows whatever has it: only the libraries that parse do.
  set(parsers snug_arrow snug_base snug_config snug_data snug_io snug_records snug_models snug_run_record snug_store snug_fuzz_targets)
  target_compile_options(snug_options INTERFACE
    "$<$<IN_LIST:$<TARGET_PROPERTY:NAME>,${parsers}>:-fsanitize=fuzzer-no-link>")
endif()
