snug_find(OpenMP libgomp1 COMPONENTS CXX)
set(MPI_CXX_SKIP_MPICXX ON)  # the C interface alone
snug_find(MPI "libopenmpi-dev openmpi-bin" COMPONENTS CXX)

snug_library(snug_runtime
  SOURCES captured_step.cpp cpu_device.cpp cuda_target.cpp disk_arena.cpp executor.cpp host.cpp host_stream.cpp
          mailbox.cpp mpi_collectives.cpp nvtx_range.cpp instruction_times.cpp timer.cpp watchdog.cpp world.cpp
  PUBLIC snug_plan
  PRIVATE snug_cpu_kernels snug_cuda_scratch MPI::MPI_CXX OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
if(SNUG_HAS_CUDA)
  target_sources(snug_runtime PRIVATE cuda_device.cpp cuda_graph.cpp cuda_peaks.cpp nccl.cpp pinned_memory.cpp stream_timer.cpp)
  target_link_libraries(snug_runtime PRIVATE snug_cuda_kernels)
else()
  target_sources(snug_runtime PRIVATE cuda_absent.cpp)
endif()
