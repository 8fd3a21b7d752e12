# Scratch sizes are plain C++, so that a build without nvcc can still plan for a card.
file(GLOB scratch_sources CONFIGURE_DEPENDS *_scratch.cpp)
snug_library(snug_cuda_scratch SOURCES ${scratch_sources} kernels.hpp PUBLIC snug_base)
set_target_properties(snug_cuda_scratch PROPERTIES LINKER_LANGUAGE CXX)

file(GLOB hopper_sources CONFIGURE_DEPENDS *_sm90.cu)
set(checker ${PROJECT_SOURCE_DIR}/cmake/hopper_checks.cmake)
if(NOT SNUG_HAS_CUDA)
  set(checks ${CMAKE_CURRENT_BINARY_DIR}/hopper_plans.cpp)
  execute_process(COMMAND ${CMAKE_COMMAND} "-DOBJECTS=${hopper_sources}" -DONLY_PLANS=ON -DOUTPUT=${checks} -P ${checker})
else()
  file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
  list(FILTER sources EXCLUDE REGEX "_scratch\\.cpp$|_sm90\\.cu$|/cudnn[a-z_]*\\.cpp$")
  snug_library(snug_cuda_kernels SOURCES ${sources} PUBLIC snug_cuda_scratch CUDA::cudart PRIVATE ${CMAKE_DL_LIBS})
  snug_add_cudnn(snug_cuda_kernels)

  add_library(snug_hopper_kernels OBJECT ${hopper_sources})
  target_link_libraries(snug_hopper_kernels PRIVATE snug_base CUDA::cudart)
  snug_compile_for_hopper(snug_hopper_kernels)
  target_sources(snug_cuda_kernels PRIVATE $<TARGET_OBJECTS:snug_hopper_kernels>)

  set(disassembler ${CUDAToolkit_BIN_DIR} ${PROJECT_SOURCE_DIR}/.deps/disassembler/nvidia/cu13/bin)
  find_program(SNUG_CUOBJDUMP cuobjdump HINTS ${disassembler})
  find_program(SNUG_NVDISASM nvdisasm HINTS ${disassembler})
  find_program(SNUG_PYTHON python3)
  set(checks ${CMAKE_CURRENT_BINARY_DIR}/hopper_checks.cpp)
  if(NOT EXISTS ${checks})
    file(TOUCH ${checks})  # clang-tidy reads a folder that is only configured
  endif()
  add_custom_command(OUTPUT ${checks}
    COMMAND ${CMAKE_COMMAND} "-DOBJECTS=$<TARGET_OBJECTS:snug_hopper_kernels>" -DCUOBJDUMP=${SNUG_CUOBJDUMP}
      -DNVDISASM=${SNUG_NVDISASM} -DPYTHON=${SNUG_PYTHON} -DOUTPUT=${checks} -P ${checker}
    DEPENDS snug_hopper_kernels $<TARGET_OBJECTS:snug_hopper_kernels> ${checker}
      ${PROJECT_SOURCE_DIR}/scripts/wgmma_operands.py
    COMMENT "Checking the Hopper kernels' machine code" VERBATIM)

  # The kernels' files share private names, and from 3.31 on CMake would join .cu files too.
  set_target_properties(snug_cuda_kernels snug_hopper_kernels PROPERTIES UNITY_BUILD OFF)
endif()
target_sources(snug_cuda_scratch PRIVATE ${checks})
set_source_files_properties(${checks} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
