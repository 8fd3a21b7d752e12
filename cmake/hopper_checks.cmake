# Usage: cmake -DOBJECTS=FILES -DCUOBJDUMP=PROGRAM -DNVDISASM=PROGRAM -DPYTHON=PROGRAM -DOUTPUT=FILE -P hopper_checks.cmake
#
# Checks the wgmma operands in each object's machine code, and writes the C++ file that says which of them may run.
# Only a check that has run and passed lets a kernel through. A build without CUDA runs none, and gives -DONLY_PLANS=ON
# with the sources as OBJECTS.

function(find_fault object)
  set(fault "" PARENT_SCOPE)
  if(NOT EXISTS "${CUOBJDUMP}" OR NOT EXISTS "${NVDISASM}" OR NOT EXISTS "${PYTHON}")
    set(fault "checking its machine code takes cuobjdump, nvdisasm and python3. scripts/build.sh installs them" PARENT_SCOPE)
    return()
  endif()
  get_filename_component(tools ${NVDISASM} DIRECTORY)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -E env "PATH=${tools}:$ENV{PATH}" ${CUOBJDUMP} -sass ${object}
    COMMAND ${PYTHON} -B ${CMAKE_CURRENT_LIST_DIR}/../scripts/wgmma_operands.py
    RESULTS_VARIABLE statuses OUTPUT_VARIABLE finding OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(statuses STREQUAL "0;1" AND finding)
    set(fault "in its machine code, ${finding}. Build snug with CUDA 13.3 or later" PARENT_SCOPE)
  elseif(NOT statuses STREQUAL "0;0")
    set(fault "its machine code could not be read. Build snug with a cuobjdump as new as nvcc, and Python 3.10 or later" PARENT_SCOPE)
  endif()
endfunction()

set(rows "")
foreach(object IN LISTS OBJECTS)
  get_filename_component(name ${object} NAME_WE)
  set(fault "")
  if(NOT ONLY_PLANS)
    find_fault(${object})
  endif()
  if(fault)
    message(WARNING "${name} will not run, so Hopper cards take a slower kernel: ${fault}.")
  endif()
  string(APPEND rows "      {\"${name}\", R\"(${fault})\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"kernels/cuda/hopper_checks.hpp\"

std::span<const snug::cuda::HopperCheck> snug::cuda::hopper_checks() {
  static constexpr HopperCheck kChecks[] = {
${rows}  };
  return kChecks;
}
")
