# Stand-ins for the CUDA runtime, cuBLASLt and NCCL, under their sonames. docs/dev/simulator.md describes them.

snug_find(fmt libfmt-dev CONFIG)

# gpusim_stubs(NAME PREFIX) writes NAME_unknown.cpp, where each function of the toolkit's libNAME gets a weak definition
# that stops the run by name.
function(gpusim_stubs name prefix)
  execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${CUDA_${name}_LIBRARY}
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " T (__)?${prefix}[A-Za-z0-9_]+" stubs "${symbols}")
  list(TRANSFORM stubs REPLACE " T (.+)"
    "extern \"C\" [[gnu::weak]] void \\1() { gpusim::stop_at_unknown_call(__func__)@semicolon@ }")
  list(JOIN stubs "\n" stubs)
  set(semicolon ";")
  file(CONFIGURE OUTPUT ${name}_unknown.cpp CONTENT "#include \"gpusim/core/fault.hpp\"\n${stubs}\n" @ONLY)
endfunction()

# gpusim_library(NAME VERSION PREFIX SOURCES...) stands in for libNAME.so.VERSION, whose functions begin with PREFIX.
function(gpusim_library name version prefix)
  set(target gpusim_${name})
  set(soname lib${name}.so.${version})
  # Programs ask for each symbol under a version that is the soname.
  file(CONFIGURE OUTPUT ${name}.map CONTENT
    "${soname} { global: ${prefix}*; __${prefix}*; _ZN6gpusim*; _ZNK6gpusim*; local: *; };\n")

  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE snug_options fmt::fmt)
  # The host's compiler must round each operation as the PTX says, and vectorise the loops over lanes.
  target_compile_options(${target} PRIVATE -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math
    -fno-semantic-interposition -fvisibility-inlines-hidden $<$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>:-march=x86-64-v3>)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map LINKER:-Bsymbolic LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpusim BUILD_RPATH_USE_ORIGIN ON)
endfunction()

gpusim_stubs(cudart cuda)
gpusim_library(cudart ${CUDAToolkit_VERSION_MAJOR} cuda
  core/call_counts.cpp core/counts.cpp core/fault.cpp core/memory.cpp core/settings.cpp
  exec/block.cpp exec/global_memory.cpp exec/shared_memory.cpp exec/traffic.cpp exec/warp.cpp
  exec/async_accesses.cpp exec/bulk_stores.cpp exec/mbarriers.cpp exec/wgmma_state.cpp
  ops/bits.cpp ops/compare.cpp ops/control.cpp ops/convert.cpp ops/float.cpp ops/integer.cpp ops/memory.cpp
  ops/bulk_copy.cpp ops/mbarrier.cpp ops/ops.cpp ops/tensor.cpp ops/warp.cpp ops/wgmma.cpp
  ptx/decoder.cpp ptx/register_uses.cpp ptx/symbols.cpp ptx/syntax.cpp
  runtime/capture.cpp runtime/failures.cpp runtime/graph_api.cpp
  runtime/device.cpp runtime/hazards.cpp runtime/launch_api.cpp runtime/memory_api.cpp runtime/scheduler.cpp
  runtime/driver_api.cpp runtime/sabotage.cpp runtime/stream_api.cpp ${CMAKE_CURRENT_BINARY_DIR}/cudart_unknown.cpp)
gpusim_stubs(cublasLt cublasLt)
gpusim_library(cublasLt ${CUDAToolkit_VERSION_MAJOR} cublasLt
  cublaslt/api.cpp cublaslt/gemm.cpp ${CMAKE_CURRENT_BINARY_DIR}/cublasLt_unknown.cpp)
target_link_libraries(gpusim_cublasLt PRIVATE gpusim_cudart)
gpusim_library(nccl 2 nccl nccl/api.cpp nccl/collective.cpp nccl/mesh.cpp nccl/sockets.cpp)
target_link_libraries(gpusim_nccl PRIVATE gpusim_cudart)
gpusim_library(cudnn 9 cudnn cudnn/api.cpp)
# A product of two 16-bit floats is exact in fp32, so fusing it with the sum changes no bit.
set_source_files_properties(ops/tensor.cpp ops/wgmma.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

# The stubs share their names with the real definitions.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/cudart_unknown.cpp ${CMAKE_CURRENT_BINARY_DIR}/cublasLt_unknown.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_custom_target(gpusim DEPENDS gpusim_cudart gpusim_cublasLt gpusim_cudnn gpusim_nccl)
add_subdirectory(tests)
