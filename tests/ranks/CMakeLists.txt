add_executable(slow_rank slow_rank.cpp)
target_link_libraries(slow_rank PRIVATE snug_runtime)
set_target_properties(slow_rank PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

snug_test(ranks_test SOURCES graph_test.cpp job_test.cpp training_test.cpp LIBRARIES snug_test_support)
add_dependencies(ranks_test slow_rank)

snug_test(checkpoint_test SOURCES checkpoint_test.cpp disk_test.cpp LIBRARIES snug_test_support)

snug_test(muon_test SOURCES muon_test.cpp LIBRARIES snug_test_support)

snug_test(interruptions_test SOURCES changed_data_test.cpp non_finite_test.cpp streams_test.cpp
  LIBRARIES snug_test_support snug_data)
