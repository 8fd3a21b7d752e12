snug_find(GTest "libgtest-dev libgmock-dev" CONFIG)

if(SNUG_HAS_CUDA)
  add_subdirectory(cudnn)
  add_subdirectory(gpusim)
  add_subdirectory(kernel_targets)
endif()
foreach(folder support base config data store ops plan tune report train cli export ranks faults formats fuzz benchmarks)
  add_subdirectory(${folder})
endforeach()

add_test(NAME structure_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/structure_test.sh WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
