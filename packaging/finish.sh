#!/usr/bin/env bash
# Usage: packaging/finish.sh GENERATOR PREFIX LIBDIR
#
# Turns the tree that CPack installed at PREFIX into a Debian package's (DEB), or else into one that carries all that it
# needs. LIBDIR is the folder in PREFIX for snug's own libraries.

# shellcheck source=scripts/carry.sh
source "$(dirname -- "$0")/../scripts/carry.sh"

(($# == 3)) || usage 2
tree=$(realpath -- "$2")
libdir=$3
doc=$tree/share/doc/snug
plugin=$libdir/libsnug_arrow.so

has_library() { compgen -G "$tree/$libdir/$1.so.*" >/dev/null; }

finish_deb() {
  # The build's folders mean nothing on another machine, where NVIDIA's packages put cuBLASLt under /usr/local.
  if has_library libcudart; then
    patchelf --set-rpath "\$ORIGIN/../$libdir:/usr/local/cuda/lib64" "$tree/bin/snug"
  else
    patchelf --remove-rpath "$tree/bin/snug"
  fi
  cat -- "$doc/LICENSE" <(echo) "$doc/NOTICE" >"$doc/copyright"
  mv -- "$tree"/share/zsh/{site-functions,vendor-completions}
}

finish_tarball() {
  carry "$tree/bin/snug" libexec/snug
  rm -f -- "$tree/bin/snug" "$tree/$libdir"/libcudart.so.*
  # The wheel's Arrow is beside the plug-in already, and needs no other library. The system's has yet to be carried.
  if ! has_library libarrow; then
    mv -- "$tree/$plugin" "$tree/$plugin.built"
    carry "$tree/$plugin.built" "$plugin"
    rm -- "$tree/$plugin.built"
  fi
  carry_launchers
  carry_licences "$doc/third-party"
}

[[ -e $tree/$plugin ]] ||
  die "a package reads Parquet, and this build has no Arrow C++. Run scripts/install-deps.sh build, and build again."
if has_library libcudart && [[ ! -e $doc/third-party/cuda.txt ]]; then
  die "a package carries libcudart, and the toolkit has no licence for it. Put NVIDIA's EULA.txt into the toolkit's" \
    "folder, and configure again."
fi
if [[ $1 == DEB ]]; then finish_deb; else finish_tarball; fi
