snug_find(OpenMP g++ COMPONENTS CXX)
snug_find(hwy libhwy-dev CONFIG)

# oneDNN's own CMake package asks for OpenCL's headers, which its CPU side does not need.
snug_find_library(dnnl oneapi/dnnl/dnnl.h libdnnl-dev)

snug_library(snug_cpu_kernels
  SOURCES adafactor.cpp adapter_backward.cpp add.cpp attention.cpp balance.cpp block_diagonal.cpp blocked_matmul.cpp
    cached_attention.cpp causal_conv.cpp compact.cpp delta_rule.cpp dpo.cpp embedding.cpp fp8.cpp fused_matmul.cpp
    gate.cpp gelu.cpp grouped_matmul.cpp guard.cpp matmul.cpp matvec.cpp muon.cpp nf4.cpp norm.cpp optimizer.cpp
    rotary.cpp routing.cpp rows.cpp split_vocab.cpp swiglu.cpp threads.cpp token_rows.cpp vocab.cpp widen.cpp
  PUBLIC snug_base
  PRIVATE OpenMP::OpenMP_CXX hwy::hwy ${SNUG_LIBRARY_dnnl})
# The kernels fuse a multiply and an add only where they say so, so that a loop's tail rounds like its body.
target_compile_options(snug_cpu_kernels PRIVATE -ffp-contract=off)
# Only AVX-512, AVX2, NEON and a portable fallback. Each further instruction set costs a compilation, and register tiles
# need vectors of a size known when compiling.
target_compile_definitions(snug_cpu_kernels PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
# Highway compiles a file once for each instruction set, by including it again.
set_target_properties(snug_cpu_kernels PROPERTIES UNITY_BUILD OFF)
