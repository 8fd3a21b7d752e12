snug_find(CLI11 libcli11-dev CONFIG)
snug_find(OpenMP libgomp1 COMPONENTS CXX)
# `snug --version` asks these for their versions.
snug_find(CURL libcurl4-openssl-dev)
snug_find(OpenSSL libssl-dev COMPONENTS Crypto)
snug_find_library(dnnl oneapi/dnnl/dnnl.h libdnnl-dev)
snug_find_library(pcre2-8 pcre2.h libpcre2-dev)
snug_find_library(utf8proc utf8proc.h libutf8proc-dev)

set(shared ${PROJECT_SOURCE_DIR}/src/report/page)
embed(page_source.hpp page/plan.html ${shared}/theme.css page/plan.css ${shared}/elements.js page/plan.js page/chart.js
  page/timeline.js page/text.js page/controls.js)
embed(completion_scripts.hpp completion/snug.bash completion/snug.zsh completion/snug.fish)

# Sets `devices` to a line such as "CUDA 13.0.88 for sm_80, compute_80, sm_90", where compute_80 is PTX.
function(describe_devices)
  if(NOT SNUG_HAS_CUDA)
    set(devices "CPU only" PARENT_SCOPE)
    return()
  endif()
  set(codes ${CMAKE_CUDA_ARCHITECTURES})
  if(TARGET snug_hopper_kernels)
    list(APPEND codes 90a)
  endif()
  list(TRANSFORM codes REPLACE "^(.*)-real$" "sm_\\1")
  list(TRANSFORM codes REPLACE "^(.*)-virtual$" "compute_\\1")
  list(TRANSFORM codes REPLACE "^([0-9].*)$" "sm_\\1, compute_\\1")
  list(JOIN codes ", " codes)
  set(devices "CUDA ${CMAKE_CUDA_COMPILER_VERSION} for ${codes}, with the machine's cuBLASLt, cuDNN and NCCL" PARENT_SCOPE)
endfunction()
describe_devices()
get_property(packages GLOBAL PROPERTY SNUG_PACKAGES)
list(REMOVE_DUPLICATES packages)
list(JOIN packages ", " packages)
set(built_with "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, ${packages}")

set(commit_file ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
set(write_commit ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_file} -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake)
execute_process(COMMAND ${write_commit})  # clang-tidy reads a folder that is only configured
add_custom_target(snug_commit COMMAND ${write_commit} BYPRODUCTS ${commit_file} COMMENT "Looking up the commit" VERBATIM)

add_executable(snug bench_command.cpp data_command.cpp eval_command.cpp main.cpp plan_command.cpp plan_page.cpp plan_report.cpp
  doctor_command.cpp findings.cpp profile_report.cpp sample_command.cpp tokenize_command.cpp train_command.cpp
  completion.cpp version.cpp ${commit_file})
add_dependencies(snug snug_commit)
target_include_directories(snug PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(snug PRIVATE snug_diagnosis snug_generation CLI11::CLI11 OpenMP::OpenMP_CXX
  CURL::libcurl OpenSSL::Crypto ${SNUG_LIBRARY_dnnl} ${SNUG_LIBRARY_pcre2-8} ${SNUG_LIBRARY_utf8proc})
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(main.cpp completion.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(version.cpp PROPERTIES
  COMPILE_DEFINITIONS "SNUG_VERSION=\"${PROJECT_VERSION}\";SNUG_DEVICES=\"${devices}\";SNUG_BUILT_WITH=\"${built_with}\"")
set_source_files_properties(${commit_file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(snug PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
