snug_library(snug_fuzz_targets
  SOURCES chat_template.cpp checkpoint.cpp records.cpp safetensors.cpp settings.cpp target.cpp text.cpp tokenizer.cpp
          tokens.cpp
  PUBLIC snug_base PRIVATE snug_chat snug_data snug_models snug_records snug_run_record snug_store)
target_compile_options(snug_fuzz_targets PRIVATE -O0)

snug_test(fuzz_replay_test SOURCES replay_test.cpp LIBRARIES snug_fuzz_targets)
target_compile_definitions(fuzz_replay_test PRIVATE SNUG_HAS_ARROW=$<BOOL:${SNUG_HAS_ARROW}>)

# Every build compiles it, so that it cannot rot.
add_library(snug_fuzzer_hooks OBJECT fuzzer.cpp)
target_link_libraries(snug_fuzzer_hooks PUBLIC snug_fuzz_targets)
if(SNUG_FUZZ)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE snug_fuzzer_hooks)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
