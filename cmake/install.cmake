# What `cmake --install` lays down. No installed file names the prefix, so the tree can be moved.

set(SNUG_INSTALL_LIBDIR ${CMAKE_INSTALL_LIBDIR}/snug)
set(SNUG_INSTALL_DATADIR ${CMAKE_INSTALL_DATADIR}/snug)

# The executable keeps the build's library folders, and so finds MPI, cuBLASLt, cuDNN and NCCL where it did there.
# It has that RUNPATH from the start: to make room for another, CMake would add an entry for the working directory.
set_target_properties(snug PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS snug)

function(snug_install_cuda_runtime)
  get_filename_component(toolkit_libraries ${CUDA_cudart_LIBRARY} DIRECTORY)
  file(RELATIVE_PATH own_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/snug)
  set_property(TARGET snug APPEND PROPERTY INSTALL_RPATH $ORIGIN/${own_libraries} ${toolkit_libraries})
  file(REAL_PATH ${CUDA_cudart_LIBRARY} runtime)
  install(FILES ${runtime} DESTINATION ${SNUG_INSTALL_LIBDIR} RENAME libcudart.so.${CUDAToolkit_VERSION_MAJOR})
  install(PROGRAMS scripts/with-cuda.sh TYPE BIN RENAME snug-with-cuda)
endfunction()

# snug_install_licence(NAME PATTERN...) installs the first file that matches.
function(snug_install_licence name)
  foreach(pattern ${ARGN})
    file(GLOB found ${pattern})
    if(found)
      list(GET found 0 licence)
      file(REAL_PATH ${licence} licence)
      install(FILES ${licence} DESTINATION ${CMAKE_INSTALL_DOCDIR}/third-party RENAME ${name}.txt)
      return()
    endif()
  endforeach()
endfunction()

# The configs and the manual keep their places, since they link to each other. Only the paths into a checkout change.
function(snug_install_examples)
  file(RELATIVE_PATH examples ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/snug/configs)
  file(GLOB configs CONFIGURE_DEPENDS configs/*.toml configs/*.sbatch)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${configs})
  foreach(config ${configs})
    file(READ ${config} text)
    string(REPLACE " scripts/quickstart.sh runs it." "" text "${text}")
    string(REPLACE "\"../data/" "\"~/data/" text "${text}")
    string(REPLACE ", from the project's root: sbatch configs/" ": sbatch " text "${text}")
    string(REPLACE "build/snug" "snug" text "${text}")
    # Slurm runs a copy of the script, which therefore finds its config from snug.
    string(REPLACE "}\" train configs/" "}\" \\\n  train \"$(dirname -- \"$(realpath -- \"$(command -v \"\${SNUG:-snug}\")\")\")\"/${examples}/"
      text "${text}")
    get_filename_component(name ${config} NAME)
    file(WRITE ${PROJECT_BINARY_DIR}/examples/${name} "${text}")
    install(FILES ${PROJECT_BINARY_DIR}/examples/${name} DESTINATION ${SNUG_INSTALL_DATADIR}/configs)
  endforeach()
  install(FILES README.md CONTRIBUTING.md DESTINATION ${SNUG_INSTALL_DATADIR})
  install(DIRECTORY docs DESTINATION ${SNUG_INSTALL_DATADIR})
endfunction()

snug_install_examples()
install(FILES src/cli/completion/snug.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME snug)
install(FILES src/cli/completion/snug.zsh DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions RENAME _snug)
install(FILES src/cli/completion/snug.fish DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)

install(FILES LICENSE packaging/NOTICE TYPE DOC)
# These are compiled into the executable.
foreach(package libcli11-dev libfmt-dev libhwy-dev libspdlog-dev libtomlplusplus-dev libxxhash-dev nlohmann-json3-dev)
  snug_install_licence(${package} /usr/share/doc/${package}/copyright)
endforeach()
if(TARGET snug_arrow)
  install(TARGETS snug_arrow DESTINATION ${SNUG_INSTALL_LIBDIR})
  if(SNUG_CARRIED_ARROW)
    install(FILES ${SNUG_CARRIED_ARROW} DESTINATION ${SNUG_INSTALL_LIBDIR})
    snug_install_licence(arrow ${SNUG_ARROW_DIR}/LICENSE.txt)
    snug_install_licence(arrow-notice ${SNUG_ARROW_DIR}/NOTICE.txt)
  endif()
endif()
if(SNUG_HAS_CUDA)
  snug_install_cuda_runtime()
  set(toolkit ${CUDAToolkit_BIN_DIR}/..)
  snug_install_licence(cuda ${toolkit}/EULA.txt ${toolkit}/dist-info/nvidia_cuda_runtime*/licenses/License.txt
    /usr/share/doc/cuda-cudart-${CUDAToolkit_VERSION_MAJOR}-*/copyright /usr/share/doc/libcudart*/copyright)
  snug_install_licence(cudnn-frontend ${SNUG_CUDNN_FRONTEND_DIR}/*.dist-info/licenses/LICENSE.txt)
endif()
