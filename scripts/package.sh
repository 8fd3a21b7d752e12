#!/usr/bin/env bash
# Usage: scripts/package.sh [deb | tarball]
#
# Installs what is missing, builds snug, and packs a .deb and a tarball into dist/. It needs Debian or Ubuntu.
# docs/install.md says what each holds, and where it runs.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

case $* in
  '') generators='DEB;TGZ' ;;
  deb) generators=DEB ;;
  tarball) generators=TGZ ;;
  -h | --help) usage 0 ;;
  *) usage 2 ;;
esac

"$root/scripts/install-deps.sh" package
SNUG_BLACKWELL=${SNUG_BLACKWELL:-ON} "$root/scripts/build.sh" snug

stage=$(mktemp -d)
trap 'rm -rf -- "$stage"' EXIT
umask 022
cpack --config "$build/CPackConfig.cmake" -G "$generators" -B "$stage" >&2
mkdir -p -- "$root/dist"
for package in "$stage"/snug*; do
  mv -- "$package" "$root/dist/"
  echo "$root/dist/${package##*/}"
done
