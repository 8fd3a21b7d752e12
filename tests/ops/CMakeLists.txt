snug_test(op_test MANUAL OPTIMISED
  SOURCES adapter_cases.cpp attention_cases.cpp device_run.cpp fp8_cases.cpp fp8_reference.cpp fusion_cases.cpp
          grouped_cases.cpp layer_cases.cpp op_case.cpp op_test.cpp muon_cases.cpp optimizer_cases.cpp reference.cpp
          rotary_cases.cpp routing_cases.cpp routing_reference.cpp split_vocab_cases.cpp vocab_cases.cpp
          compact_test.cpp nf4_test.cpp delta_cases.cpp delta_reference.cpp dpo_cases.cpp cached_attention_test.cpp
  LIBRARIES snug_objectives snug_runtime snug_cpu_kernels)
add_test(NAME ops_on_cpu COMMAND op_test --gtest_filter=Cpu* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
snug_simulated_test(ops_on_simulator COMMAND op_test --gtest_filter=Cuda*)
snug_simulated_test(ops_without_epilogues SIMULATOR --gpu rtx3060 --no-epilogues COMMAND op_test --gtest_filter=Cuda.*linear*)
snug_simulated_test(ops_with_refused_epilogues SIMULATOR --refuse-epilogues COMMAND op_test --gtest_filter=Cuda.*linear*)
# The default card has no FP8.
snug_simulated_test(fp8_ops SIMULATOR --gpu rtx4090 COMMAND op_test --gtest_filter=Cuda*/fp8_matmul*)
snug_simulated_test(fp8_ops_without_epilogues SIMULATOR --gpu rtx5090 --no-epilogues COMMAND op_test --gtest_filter=Cuda*/fp8_matmul*)
# The tilings for cards with little shared memory.
snug_simulated_test(ops_on_ada SIMULATOR --gpu rtx4090
  COMMAND op_test --gtest_filter=Cuda*attention_head_*:Cuda*/grouped*:Cuda*/fused_swiglu_adapters:Cuda*/vocab_masked_long*:Cuda*/vocab_width_past*-*key_tiles_a_block*)

# Hopper's kernels keep one block on a multiprocessor. With few of those, a block's rings go round many times.
snug_simulated_test(ops_on_hopper SIMULATOR --gpu h100 --multiprocessors 2
  COMMAND op_test --gtest_filter=Cuda*ttention*:Cuda*/vocab_width_past*:Cuda*/vocab_uneven*:Cuda*/vocab_capped*:Cuda*/fused*:CudaSwiGlu*:Cuda/Dequantize*-*key_tiles_a_block*)
if(SNUG_HAS_CUDA)
  foreach(count 1 5 132)
    snug_simulated_test(ops_on_hopper_${count} SIMULATOR --gpu h100 --multiprocessors ${count} --seed ${count}
      COMMAND op_test --gtest_filter=Cuda*ttention*:Cuda*vocab*:CudaVocab*:Cuda*fused*)
    set_tests_properties(ops_on_hopper_${count} PROPERTIES LABELS full)
  endforeach()
endif()
