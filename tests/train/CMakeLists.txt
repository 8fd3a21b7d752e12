snug_test(train_test MANUAL OPTIMISED
  SOURCES engine_test.cpp experts_test.cpp families_test.cpp host_test.cpp hostile_device.cpp mixed_policy_test.cpp
          parity_test.cpp policy_test.cpp sam_test.cpp sample_test.cpp schedule_test.cpp
          doctor_test.cpp fp8_test.cpp lora_test.cpp
  LIBRARIES snug_test_support snug_diagnosis snug_generation)
target_sources(train_test PRIVATE generation_test.cpp nf4_test.cpp streamed_weights_test.cpp)
add_test(NAME training_on_cpu COMMAND train_test --gtest_filter=-*Cuda* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
snug_simulated_test(training_on_simulator COMMAND train_test --gtest_filter=*Cuda*)
snug_simulated_test(training_in_fp8 SIMULATOR --gpu rtx4090 COMMAND train_test --gtest_filter=CudaFp8.*)
snug_simulated_test(training_on_hopper SIMULATOR --gpu h100 --multiprocessors 3 --seed 2
  COMMAND train_test --gtest_filter=Cuda.*/untuned*)

snug_test(adapters_test MANUAL SOURCES new_tokens_test.cpp peft_test.cpp LIBRARIES snug_test_support snug_diagnosis snug_generation)
add_test(NAME adapters_on_cpu COMMAND adapters_test --gtest_filter=-*Cuda* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
snug_simulated_test(adapters_on_simulator COMMAND adapters_test --gtest_filter=*Cuda*)

snug_test(masked_test SOURCES masked_test.cpp LIBRARIES snug_test_support)

snug_test(dpo_test MANUAL SOURCES dpo_test.cpp LIBRARIES snug_test_support)
add_test(NAME dpo COMMAND dpo_test --gtest_filter=-*Full* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME dpo_under_each_setting COMMAND dpo_test --gtest_filter=*Full* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(dpo_under_each_setting PROPERTIES LABELS full)
