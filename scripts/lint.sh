#!/usr/bin/env bash
# Usage: scripts/lint.sh [format | shell | python | debug | tidy | debug_tests]...
#
# Installs what is missing and runs these linters, by default all but the last. It goes on past one that fails.
# `debug` compiles the debug preset's sources one by one, which finds an include that the default build lets a file omit.
# It covers snug and the simulator. `debug_tests` does the same for the tests, for which CI has no time.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

python=$root/.deps/venv/bin/python

lint_format() {
  # Versions of clang-format differ in details, and the tree is laid out by 14.
  project_files '*.cpp' '*.hpp' '*.cu' '*.cuh' |
    xargs -0 "$(command -v clang-format-14 || echo clang-format)" --dry-run --Werror
}

lint_shell() { project_files '*.sh' '*.bash' .ci/run | xargs -0 shellcheck --external-sources; }

lint_python() {
  local status=0
  "$python" -m ruff format --check --quiet || status=1
  "$python" -m ruff check --quiet || status=1
  "$python" -m mypy || status=1
  return $status
}

configure() {
  # This target builds nothing, and leaves a configured folder.
  "$root/scripts/build.sh" help 2>/dev/null || die "cannot configure the build; scripts/build.sh will say why"
}

compile_one_by_one() {
  configure
  cmake --preset debug -B "$build/debug-preset" >/dev/null &&
    "$python" scripts/debug_sources.py "$build/debug-preset" "$build" "$(job_count)" "$@"
}

lint_debug() { compile_one_by_one src kernels tests/gpusim; }
lint_debug_tests() { compile_one_by_one tests; }

lint_tidy() {
  "$root/scripts/install-deps.sh" tidy || return
  configure
  "$python" scripts/tidy.py "$build" "$(job_count)"
}

(($# > 0)) || set -- format shell python debug tidy
for linter; do
  stop_at_option "$linter"
  declare -F "lint_$linter" >/dev/null || usage 2
done
"$root/scripts/install-deps.sh" lint
cd "$root" || exit

failed=()
for linter; do
  say "$linter"
  "lint_$linter" || failed+=("$linter")
done
if ((${#failed[@]} > 0)); then
  say "failed: ${failed[*]}"
  exit 1
fi
say "all clean"
