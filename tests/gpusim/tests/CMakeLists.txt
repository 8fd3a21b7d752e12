# The simulator's own tests.

set(SNUG_CUTLASS_DIR ${PROJECT_SOURCE_DIR}/.deps/cutlass CACHE PATH "Where the nvidia-cutlass package is installed")

# The host code is mostly assertions, which take longer to optimise than to run.
set(CMAKE_CUDA_FLAGS_RELEASE "-O0 -DNDEBUG")

# gpusim_program(NAME SOURCES...) builds PTX alone, as no card will run it: for sm_90a if NAME has "hopper".
function(gpusim_program name)
  snug_test(${name} MANUAL SOURCES ${ARGN} LIBRARIES CUDA::cudart)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  if(name MATCHES hopper)
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES 90a-virtual)
  else()
    set_target_properties(${name} PROPERTIES CUDA_ARCHITECTURES 80-virtual)
  endif()
  list(FILTER ARGN INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # which CMake 3.31 would join
  add_dependencies(${name} gpusim)
endfunction()

# gpusim_run(NAME ARGUMENTS...) is a test that passes its arguments to scripts/gpusim.sh.
function(gpusim_run name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/gpusim.sh ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT GPUSIM_LIB_DIR=${PROJECT_BINARY_DIR}/gpusim)
endfunction()

gpusim_program(gpusim_test counts_test.cu cublaslt_test.cpp graph_test.cpp instructions_test.cu kernel_faults_test.cu runtime_test.cpp)
target_link_libraries(gpusim_test PRIVATE CUDA::cublasLt)
gpusim_run(gpusim_test $<TARGET_FILE:gpusim_test>)

snug_test(gpusim_ranks_test MANUAL SOURCES ranks_test.cpp LIBRARIES gpusim_cudart gpusim_nccl)
target_include_directories(gpusim_ranks_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(gpusim_ranks_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
add_dependencies(gpusim_ranks_test gpusim)
gpusim_run(gpusim_ranks_test $<TARGET_FILE:gpusim_ranks_test>)

gpusim_program(gpusim_hopper_test hopper_test.cu)
gpusim_run(gpusim_hopper_test --gpu h100 $<TARGET_FILE:gpusim_hopper_test>)

gpusim_program(gpusim_cub_test cub_test.cu)
gpusim_run(gpusim_cub_test $<TARGET_FILE:gpusim_cub_test> --gtest_filter=Cub.*)
gpusim_run(gpusim_cub_look_back_test --seed 0 --allow-unwritten $<TARGET_FILE:gpusim_cub_test> --gtest_filter=CubLookBack.*)

set(cutlass_headers ${SNUG_CUTLASS_DIR}/cutlass_library/source/include)
if(EXISTS ${cutlass_headers}/cutlass/cutlass.h)
  foreach(test cutlass_test cutlass_hopper_test)
    gpusim_program(gpusim_${test} ${test}.cu)
    target_include_directories(gpusim_${test} SYSTEM PRIVATE ${cutlass_headers})
    target_compile_options(gpusim_${test} PRIVATE --expt-relaxed-constexpr)
  endforeach()
  # The Hopper test takes over a minute to compile, so only the full suite builds it, just before it runs.
  set_target_properties(gpusim_cutlass_hopper_test PROPERTIES EXCLUDE_FROM_ALL ON)
  add_test(NAME gpusim_cutlass_hopper_build
    COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target gpusim_cutlass_hopper_test)
  gpusim_run(gpusim_cutlass_hopper_test --gpu h100 $<TARGET_FILE:gpusim_cutlass_hopper_test>)
  set_tests_properties(gpusim_cutlass_hopper_build PROPERTIES LABELS full FIXTURES_SETUP cutlass_hopper RUN_SERIAL ON)
  set_tests_properties(gpusim_cutlass_hopper_test PROPERTIES LABELS full FIXTURES_REQUIRED cutlass_hopper)
  # It multiplies rows past the edge that it never loaded, and drops the results.
  gpusim_run(gpusim_cutlass_test --allow-unwritten $<TARGET_FILE:gpusim_cutlass_test>)
else()
  set(reason "CUTLASS is missing: pip install --no-deps --target ${SNUG_CUTLASS_DIR} nvidia-cutlass==4.2.0.0")
  message(STATUS "snug: the tests on CUTLASS will be skipped. ${reason}")
  add_test(NAME gpusim_cutlass_test COMMAND ${CMAKE_COMMAND} -E echo ${reason})
  set_tests_properties(gpusim_cutlass_test PROPERTIES SKIP_REGULAR_EXPRESSION "CUTLASS is missing")
endif()
