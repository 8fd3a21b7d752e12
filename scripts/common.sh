# shellcheck shell=bash
# What the other scripts share. They source it.

set -euo pipefail

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." >/dev/null && pwd -P)
build=$(realpath -m -- "${SNUG_BUILD_DIR:-$root/build}")
# Absolute, so that it survives a change of directory.
export SNUG_BUILD_DIR=$build
# shellcheck disable=SC2034  # gpu-report.sh runs them, and bundle.sh packs them
report_programs=(snug tests/{op_test,train_test,host_optimizer,expert_layer,kernel_times})

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
  say "$@"
  exit 2
}

has() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the calling script, and ends it with this status.
usage() {
  sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
  exit "$1"
}

# Ends a script that is given an option which it has not taken itself. Only a call for help is no error.
stop_at_option() {
  case $1 in
    -h | --help) usage 0 ;;
    -*) say "there is no option $1" && usage 2 >&2 ;;
  esac
}

# Looks where cmake/cuda.cmake does.
has_nvcc() { has nvcc || [[ -x ${CUDA_HOME:-}/bin/nvcc || -x /usr/local/cuda/bin/nvcc ]]; }

# One job a core and 2 GiB a job, within a container's limits. CMAKE_BUILD_PARALLEL_LEVEL overrides it.
job_count() {
  local cores bytes limit period
  cores=$(env -u OMP_NUM_THREADS nproc)
  bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
  if read -r limit period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $limit != max ]] && ((limit / period < cores)); then
    cores=$((limit / period))
  fi
  if read -r limit 2>/dev/null </sys/fs/cgroup/memory.max && [[ $limit != max ]] && ((limit < bytes)); then
    bytes=$limit
  fi
  ((cores <= bytes >> 31)) || cores=$((bytes >> 31))
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((cores > 0 ? cores : 1))}"
}

# The files of the project, committed or new, relative to the root and each ended by NUL.
project_files() {
  local file
  git -C "$root" -c safe.directory="$root" ls-files -z --cached --others --exclude-standard -- "$@" |
    while IFS= read -r -d '' file; do
      if [[ -e $root/$file ]]; then printf '%s\0' "$file"; fi
    done
}
