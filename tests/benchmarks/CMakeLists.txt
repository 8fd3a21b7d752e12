# Programs that time things. No test runs them.
snug_library(snug_loaded_layer SOURCES loaded_layer.cpp PUBLIC snug_objectives snug_runtime)
foreach(program expert_layer host_optimizer kernel_times)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE snug_loaded_layer snug_tune snug_cpu_kernels)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
