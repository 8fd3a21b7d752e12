#!/usr/bin/env bash
# Runs a command on the GPU simulator. docs/dev/simulator.md says what it checks.
set -euo pipefail

usage() {
  cat <<'END'
usage: scripts/gpusim.sh [OPTION]... COMMAND...
  --gpu NAME          a100 (the default), rtx3060, rtx4090, rtx5090, h100, t4 or none
  --cards N           how many cards the machine has (default 8)
  --memory SIZE       each card's memory, such as 8GiB
  --multiprocessors N fewer than the card has, so that each block of a persistent kernel takes many tiles
  --driver VERSION    the CUDA version that the driver supports, such as 12.2, or none
  --seed N            the order of streams, blocks and warps (default 1; 0 runs blocks in index order)
  --dry               check allocations, copies and launches without the arithmetic
  --counts FILE       write the counts of kernels and collectives as JSON (several ranks: FILE.RANK)
  --calls FILE        list the libraries' functions that are called, with their counts (under mpirun: FILE.RANK)
  --fail NAME[:N][=HOW][@RANK]
                      fail a function, or a kernel's launch, at its Nth use (default 1), on one rank or all. HOW is
                      error (the default), sticky, async, hang, kill or slow. It may be repeated
  --no-epilogues      cuBLASLt finds no algorithm for any epilogue
  --refuse-epilogues  it finds one, and then refuses the matmul
  --invalid-epilogues either refusal says INVALID_VALUE, and not NOT_SUPPORTED
  --drop-tail DEPTH   a matmul that may split its sum leaves out what lies past the last whole DEPTH values
  --nccl VERSION      the version that NCCL gives, such as 2.26.2
  --graph-memory SIZE each uploaded graph takes this much of the card's memory
  --library-memory SIZE
                      cuBLASLt takes this much of it at its first matmul, or fails
  --withheld-memory SIZE
                      this much of it shows as free, and is refused
  --pinned-memory SIZE
                      the most host memory that can be pinned
  --pinned-at-once SIZE
                      the most that one call can pin
  --allow-unwritten   let memory that was never written be read
  --spoil PATTERN     kernels whose names match this regular expression store wrong values
  --hang PATTERN      such kernels never finish
  --crash PATTERN     such kernels leave a sticky error
The libraries come from $GPUSIM_LIB_DIR, or else from build/gpusim.
END
}

refuse() {
  echo "gpusim: $1" >&2
  exit 2
}

while [[ ${1-} == -* ]]; do
  # --no-epilogues becomes GPUSIM_NO_EPILOGUES.
  variable=${1#--}
  variable=${variable//-/_}
  variable=GPUSIM_${variable^^}
  case $1 in
    --gpu | --cards | --memory | --multiprocessors | --driver | --seed | --counts | --calls | --spoil | --hang | --crash | \
      --drop-tail | --nccl | --graph-memory | --library-memory | --withheld-memory | --pinned-memory | --pinned-at-once)
      (($# > 1)) || refuse "$1 needs a value"
      export "$variable=$2"
      shift
      ;;
    --fail)
      (($# > 1)) || refuse "$1 needs a value"
      export GPUSIM_FAIL=${GPUSIM_FAIL:+$GPUSIM_FAIL,}$2
      shift
      ;;
    --dry | --no-epilogues | --refuse-epilogues | --invalid-epilogues | --allow-unwritten) export "$variable=1" ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) refuse "unknown option $1; see --help" ;;
  esac
  shift
done
(($# > 0)) || refuse "no command to run; see --help"
[[ ${GPUSIM_COUNTS:-/} == /* ]] || export GPUSIM_COUNTS=$PWD/$GPUSIM_COUNTS
[[ ${GPUSIM_CALLS:-/} == /* ]] || export GPUSIM_CALLS=$PWD/$GPUSIM_CALLS

folder=$(realpath -m "${GPUSIM_LIB_DIR:-${SNUG_BUILD_DIR:-$(dirname "${BASH_SOURCE[0]}")/../build}/gpusim}")
shopt -s nullglob
libraries=("$folder"/libcudart.so.* "$folder"/libcublasLt.so.*)
((${#libraries[@]} == 2)) || refuse "the simulator is not built in $folder; run scripts/build.sh"

# By name through the search path, because LD_PRELOAD cannot hold a path with a space.
export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_PRELOAD="${libraries[*]##*/}${LD_PRELOAD:+ $LD_PRELOAD}"
exec "$@"
