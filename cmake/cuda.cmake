# Enables CUDA where there is an nvcc, and sets SNUG_HAS_CUDA.

set(SNUG_HAS_CUDA OFF)
if(SNUG_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(NOT SNUG_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "snug: building for the CPU only")
  return()
endif()

# Machine code for Ampere, Ada and Hopper, and PTX that the driver compiles for newer cards.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80 90-real)
  set(has_default_architectures ON)
endif()
# A shared runtime and plain PTX let tools that stand in for a GPU run the very binary that ships.
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
string(APPEND CMAKE_CUDA_FLAGS " --no-compress")
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.4)
  message(FATAL_ERROR "snug needs CUDA 12.4 or later, and ${CMAKE_CUDA_COMPILER} is ${CMAKE_CUDA_COMPILER_VERSION}. "
    "Install a newer toolkit, or build for the CPU alone with -DSNUG_CUDA=OFF.")
endif()

# Blackwell's machine code nearly doubles the kernels' build, so it is for packages and for machines that have such a card.
execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
  OUTPUT_VARIABLE capabilities ERROR_QUIET TIMEOUT 20)
set(has_blackwell OFF)
if(capabilities MATCHES "(^|\n)1[02]\\.[0-9]")
  set(has_blackwell ON)
endif()
option(SNUG_BLACKWELL "Add machine code for sm_100 and sm_120 to the default architectures" ${has_blackwell})
if(SNUG_BLACKWELL AND has_default_architectures AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
endif()

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake before 3.25.2 does not know that nvcc has it
find_package(CUDAToolkit REQUIRED)
set(SNUG_HAS_CUDA ON)

# snug_compile_for_hopper(TARGET) builds machine code and PTX for sm_90a alone, the only target that has wgmma.
function(snug_compile_for_hopper target)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(${target} PRIVATE "--generate-code=arch=compute_90a,code=[compute_90a,sm_90a]")
endfunction()
