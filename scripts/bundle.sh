#!/usr/bin/env bash
# Usage: scripts/bundle.sh
#
# Packs dist/snug-bundle.tar.xz for a GPU node with no network and no compiler (Ubuntu 24.04 or as new). It holds the
# project's files, snug and the programs of gpu-report.sh in build/, Open MPI in mpi/, and their libraries in lib/.
# Arrow C++ is too large for it, so its snug reads no Parquet and Arrow files. On the node:
#
#   tar xf snug-bundle.tar.xz   # or, where xz is missing: python3 -m tarfile -e snug-bundle.tar.xz
#   snug-bundle/snug train CONFIG
#   snug-bundle/mpirun -n 8 --bind-to none snug-bundle/snug train CONFIG
#   snug-bundle/scripts/gpu-report.sh DIR

# shellcheck source=scripts/carry.sh
source "$(dirname -- "$0")/carry.sh"

stop_at_option "${1:-}"
(($# == 0)) || usage 2

most_mib=45
# Ubuntu 24.04 has these versions of the C and C++ runtimes.
newest_symbols=(GLIBC_2.39 GLIBCXX_3.4.33)

warn_if_too_new() {
  local newest needed
  for newest in "${newest_symbols[@]}"; do
    needed=$(find "$tree"/{build,lib,mpi} -type f ! -name '*.txt' -exec objdump -p {} + |
      grep -o "${newest%_*}_[0-9][0-9.]*" | sort -V | tail -n 1)
    if ! printf '%s\n' "$needed" "$newest" | sort -V -C; then
      say "warning: the bundle needs $needed, and Ubuntu 24.04 has $newest. For such a node, build on an older system."
    fi
  done
}

has_nvcc || die "a bundle is for a GPU node, and there is no nvcc here. Install the CUDA Toolkit."
"$root/scripts/install-deps.sh" bundle
"$root/scripts/build.sh" gpusim "${report_programs[@]##*/}"
[[ -d $build/gpusim ]] || die "$build was configured without CUDA. Remove it, or set SNUG_BUILD_DIR."

stage=$(mktemp -d)
trap 'rm -rf -- "$stage"' EXIT
tree=$stage/snug-bundle
mkdir -p -- "$tree" "$root/dist"

# All of them, since the sources are also the text that the report trains on.
project_files . | tar -C "$root" --null --files-from - -cf - | tar -C "$tree" -xf -
git -C "$root" -c safe.directory="$root" describe --always --dirty >"$tree/REVISION"
# Most other tests hold their own copy of every kernel, and have nothing to say about a card.
for file in "${report_programs[@]/#/$build/}" "$build"/gpusim/lib*.so.*; do
  carry "$file" "build/${file#"$build"/}"
done
carry_launchers
carry_licences "$tree/third-party"
warn_if_too_new
ln -s ../build/snug "$tree/libexec/snug"
for name in snug mpirun; do ln -s libexec/launcher "$tree/$name"; done

# Each program holds the same kernels. With a dictionary larger than a program, xz stores them once.
tar -C "$stage" --owner=0 --group=0 --sort=name -cf - snug-bundle |
  xz --threads=1 --lzma2=preset=2,dict=64MiB >"$stage/snug-bundle.tar.xz"
mib=$(($(stat -c %s "$stage/snug-bundle.tar.xz") >> 20))
((mib < most_mib)) || die "the bundle has $mib MiB, and must stay under $most_mib. Build for fewer CUDA architectures."
mv -- "$stage/snug-bundle.tar.xz" "$root/dist/"
say "packed $mib MiB"
echo "$root/dist/snug-bundle.tar.xz"
