snug_test(tune_test SOURCES choice_test.cpp sabotage_test.cpp LIBRARIES snug_test_support snug_train)

snug_test(fused_matmul_test SOURCES fused_matmul_test.cpp LIBRARIES snug_test_support snug_train)

add_library(racing_clock MODULE racing_clock.cpp)
set_target_properties(racing_clock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(tune_test racing_clock)
