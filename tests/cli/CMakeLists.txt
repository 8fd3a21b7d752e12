snug_test(cli_test SOURCES bench_command_test.cpp command_line_test.cpp data_command_test.cpp estimate_test.cpp eval_command_test.cpp hub_command_test.cpp terminal_test.cpp plan_command_test.cpp profile_test.cpp simulated_test.cpp tokenize_command_test.cpp train_command_test.cpp
  LIBRARIES snug_test_support snug_data snug_diagnosis snug_generation)
target_compile_definitions(cli_test PRIVATE SNUG_HAS_ARROW=$<BOOL:${SNUG_HAS_ARROW}>)
add_test(NAME sbatch_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sbatch_test.sh WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME install_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME commit_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commit_test.sh ${CMAKE_COMMAND}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(commit_test PROPERTIES SKIP_RETURN_CODE 77)
if(SNUG_HAS_CUDA)
  add_library(nvtx_listener MODULE nvtx_listener.cpp)
  target_include_directories(nvtx_listener SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(nvtx_listener PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(cli_test nvtx_listener)
endif()
