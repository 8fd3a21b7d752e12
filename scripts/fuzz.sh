#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [--seconds N] [TARGET]...
#
# Installs what is missing, builds the fuzzer in $SNUG_BUILD_DIR (default: build-sanitize/), and runs each target for
# N seconds, by default 60. The targets are the folders of tests/fuzz/inputs, by default all of them. It goes on past
# one that has a finding, and leaves the input and the log in the build folder's fuzz/.

export SNUG_BUILD_DIR=${SNUG_BUILD_DIR:-$(dirname -- "$0")/../build-sanitize}
# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

seconds=60
if [[ ${1:-} == --seconds ]]; then
  [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "--seconds takes a whole number above 0"
  seconds=$2
  shift 2
fi
stop_at_option "${1:-}"
mapfile -t known < <(ls "$root/tests/fuzz/inputs")
(($# > 0)) || set -- "${known[@]}"
for target; do
  [[ " ${known[*]} " == *" $target "* ]] || die "there is no target $target. The targets are: ${known[*]}"
done

"$root/scripts/sanitize.sh" --build fuzzer

# The targets write each input to files, which is much quicker in memory.
TMPDIR=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf -- "$TMPDIR"' EXIT
export TMPDIR UBSAN_OPTIONS=print_stacktrace=1
cd "$root"

failed=()
for target; do
  work=$build/fuzz/$target
  mkdir -p "$work/corpus"
  # No input is above 8 kB, so one that needs 64 MiB at once has had a size believed. Arrow does believe sizes, up to
  # the 2 GiB that snug allows it.
  if [[ $target == arrow ]]; then limits=(-malloc_limit_mb=2100 -rss_limit_mb=4096); else limits=(-malloc_limit_mb=64); fi
  if "$build/tests/fuzzer" "--$target" -max_total_time="$seconds" -max_len=8192 -timeout=60 "${limits[@]}" \
    -entropic_scale_per_exec_time=1 -dict="tests/fuzz/words/$target.dict" -artifact_prefix="$work/" \
    "$work/corpus" "tests/fuzz/inputs/$target" &>"$work/log"; then
    say "$target: no finding. $(tail -n 1 "$work/log")"
  else
    tail -n 60 "$work/log" >&2
    failed+=("$target")
  fi
done
if ((${#failed[@]} > 0)); then
  say "findings in: ${failed[*]}. The inputs and logs are in $build/fuzz"
  exit 1
fi
