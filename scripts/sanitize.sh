#!/usr/bin/env bash
# Usage: scripts/sanitize.sh [CTEST_OPTION]...
#        scripts/sanitize.sh --build TARGET...
#
# Installs what is missing, builds snug for the CPU with clang, ASan and UBSan in $SNUG_BUILD_DIR (default:
# build-sanitize/), and runs the tests there. With --build it only builds these targets.

export SNUG_BUILD_DIR=${SNUG_BUILD_DIR:-$(dirname -- "$0")/../build-sanitize}
# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

build_targets() {
  "$root/scripts/install-deps.sh" build test sanitize
  CXX=clang++ cmake -S "$root" -B "$build" -G Ninja -DSNUG_CUDA=OFF -DSNUG_SANITIZE=ON -DSNUG_FUZZ=ON >&2
  cmake --build "$build" --parallel "$(job_count)" --target "$@" >&2
}

case ${1:-} in
  -h | --help) usage 0 ;;
  --build)
    (($# > 1)) || usage 2
    build_targets "${@:2}"
    exit
    ;;
esac

build_targets all

# A report goes to a file, so that it counts also in a process that a test expects to fail.
reports=$build/reports
rm -rf -- "$reports"
mkdir -- "$reports"
export ASAN_OPTIONS="log_path='$reports/report':allocator_may_return_null=1"
export UBSAN_OPTIONS="log_path='$reports/report':print_stacktrace=1"
export LSAN_OPTIONS="suppressions='$root/tests/fuzz/library_leaks.txt':print_suppressions=0"
# Open MPI unloads its plug-ins, so only a full stack shows that their leaks are its own. That is slow: ranks alone pay.
export OMPI_MCA_mca_base_env_list="LSAN_OPTIONS=$LSAN_OPTIONS:fast_unwind_on_malloc=0"

status=0
ctest --test-dir "$build" --output-on-failure --no-tests=error --label-exclude full "$@" || status=$?
if grep -rh '^SUMMARY' "$reports" >&2; then
  say "the sanitizers' reports are in $reports"
  exit 1
fi
exit "$status"
