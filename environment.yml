# All that snug needs but the GPU's driver, for a machine where you are not root. From the project's root:
#
#   conda env create -f environment.yml
#   conda activate snug
#   scripts/build.sh snug
#   cmake --install build --prefix "$CONDA_PREFIX"
#
# mamba and micromamba take the same commands. Start without a build/ folder, as one keeps the compiler that it was
# made with. The build fetches cudnn-frontend with pip; without a network, snug has only its own attention.
name: snug
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake >=3.25
  - ninja
  - pkg-config  # the system's would lead CMake to the system's libraries
  - git
  - python 3.12.*  # one that cudnn-frontend has a wheel for

  - cli11
  - fmt
  - libarrow >=25
  - libcurl
  - libhwy
  - liblzma-devel
  - libparquet >=25
  - libutf8proc
  - nlohmann_json
  - onednn * omp_*  # snug sets its threads through OpenMP
  - openmpi
  - openssl
  - pcre2
  - spdlog >=1.12  # older builds hold a fmt of their own
  - tomlplusplus
  - xxhash
  - zlib
  - zstd

  # The oldest that snug takes, and so the one that most drivers run. Blackwell cards need 12.8 or later.
  - cuda-version 12.4.*
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-nvrtc-dev
  - libcublas-dev
  - cudnn >=9.10.2
  - nccl

  # For the tests and the GPU simulator.
  - gmock
  - gtest
