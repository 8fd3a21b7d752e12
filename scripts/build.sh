#!/usr/bin/env bash
# Usage: scripts/build.sh [TARGET]...
#
# Installs what is missing and builds the targets into $SNUG_BUILD_DIR (default: build/). By default these are snug and,
# where there is an nvcc, the GPU simulator; `all` adds the tests. Without nvcc, snug is built for the CPU alone.
# SNUG_BLACKWELL=ON adds machine code for those cards, and SNUG_WERROR=ON makes warnings errors. The folder keeps both.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

stop_at_option "${1:-}"

is_cached() { grep -qs "^$1" "$build/CMakeCache.txt"; }

if (($# == 0)); then
  set -- snug
  if has_nvcc && ! is_cached SNUG_CUDA:BOOL=OFF; then set -- snug gpusim; fi
fi

# snug alone needs no test libraries.
if [[ $* == snug ]] && ! is_cached SNUG_TESTS:BOOL=ON; then
  tests=OFF
  "$root/scripts/install-deps.sh" build
else
  tests=ON
  "$root/scripts/install-deps.sh" build test
fi

# CMake reads these when it first configures a folder, so a folder that was set up by hand keeps its choices.
export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}
if has ccache; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache; fi

cmake -S "$root" -B "$build" -DSNUG_TESTS=$tests ${SNUG_BLACKWELL:+"-DSNUG_BLACKWELL=$SNUG_BLACKWELL"} \
  ${SNUG_WERROR:+"-DSNUG_WERROR=$SNUG_WERROR"} >&2
cmake --build "$build" --parallel "$(job_count)" --target "$@" >&2
