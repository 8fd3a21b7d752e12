# What scripts/kernel-targets.sh runs on the simulator.
add_executable(launch_op launch_op.cpp)
target_link_libraries(launch_op PRIVATE snug_cuda_kernels)
set_target_properties(launch_op PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The one target that is quick enough for every run of the tests, as it compiles nothing.
add_test(NAME wgmma_overlap COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/wgmma_overlap.py ${PROJECT_BINARY_DIR})
set_tests_properties(wgmma_overlap PROPERTIES SKIP_REGULAR_EXPRESSION "Machine code not checked")

add_test(NAME wgmma_operands COMMAND_EXPAND_LISTS COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/wgmma_operands_test.py
  ${SNUG_CUOBJDUMP} ${SNUG_NVDISASM} $<TARGET_OBJECTS:snug_hopper_kernels>)
set_tests_properties(wgmma_operands PROPERTIES ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/scripts)

snug_test(rejected_kernels_test SOURCES rejected_kernels_test.cpp LIBRARIES snug_cuda_scratch)
