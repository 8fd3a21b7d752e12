#!/usr/bin/env bash
# Usage: scripts/kernel-targets.sh
#
# Checks the CUDA kernels against the limits that need no GPU: ptxas's report for each architecture of the build, and
# the simulator's counts at real models' shapes. Fails on a miss. The build is $SNUG_BUILD_DIR, or else build/.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

stop_at_option "${1:-}"
(($# == 0)) || usage 2

grep -qs launch_op "$build/compile_commands.json" ||
  die "$build holds no build with CUDA and the tests. Run scripts/build.sh where there is an nvcc."
targets=(launch_op)
if [[ -z ${GPUSIM_LIB_DIR-} ]]; then
  targets+=(gpusim)
  export GPUSIM_LIB_DIR=$build/gpusim
fi
cmake --build "$build" --parallel "$(job_count)" --target "${targets[@]}" >&2

exec python3 -B "$root/tests/kernel_targets/report.py" "$build"
