#!/usr/bin/env bash
# Usage: scripts/install-deps.sh [build | test | lint | bundle | package | tidy | sanitize]...
#
# Installs what is missing for these jobs, by default for all but the last two. System packages come from apt, and
# Python packages go into .deps/. It installs no CUDA Toolkit: without one, snug builds for the CPU.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

missing=()
venv=$root/.deps/venv

need_program() { has "$1" || missing+=("${2:-$1}"); }

# Asks the compiler and not dpkg, so that a library from another distribution or from conda counts.
has_header() {
  local flags
  read -ra flags <<<"${CXXFLAGS:-}"
  printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" | "${CXX:-c++}" "${flags[@]}" -E -x c++ - &>/dev/null
}

need_header() { has_header "$1" || missing+=("$2"); }

need_venv() { python3 -c 'import ensurepip, venv' &>/dev/null || missing+=(python3-venv); }

# Whether the system or conda has an Arrow C++ that cmake/arrow.cmake takes.
has_arrow() {
  has_header parquet/arrow/reader.h && pkg-config --atleast-version 25 parquet &>/dev/null
}

list_build() {
  need_program "${CXX:-c++}" g++
  need_program cmake
  need_program ninja ninja-build
  need_header CLI/CLI.hpp libcli11-dev
  need_header curl/curl.h libcurl4-openssl-dev
  need_header fmt/format.h libfmt-dev
  need_header hwy/highway.h libhwy-dev
  need_header lzma.h liblzma-dev
  need_header nlohmann/json.hpp nlohmann-json3-dev
  need_header oneapi/dnnl/dnnl.h libdnnl-dev
  need_header pcre2.h libpcre2-dev
  need_header openssl/evp.h libssl-dev
  need_header spdlog/spdlog.h libspdlog-dev
  need_header toml++/toml.h libtomlplusplus-dev
  need_header utf8proc.h libutf8proc-dev
  need_header xxhash.h libxxhash-dev
  need_header zlib.h zlib1g-dev
  need_header zstd.h libzstd-dev
  need_program mpirun openmpi-bin
  # The wrapper comes with the programs, and the headers apart from it.
  echo '#include <mpi.h>' | mpicxx -E -x c++ - &>/dev/null || missing+=(libopenmpi-dev)
  if has_nvcc || { has apt-get && ! has_arrow; }; then need_venv; fi
}

list_test() {
  need_header gtest/gtest.h libgtest-dev
  need_header gmock/gmock.h libgmock-dev
  need_program ip iproute2
  if has_nvcc; then need_venv; fi
}

list_lint() {
  need_program git
  need_program clang-format
  need_program shellcheck
  need_venv
}

# Older versions of clang-tidy also run their checks over the libraries' headers, which takes most of their time.
list_tidy() { need_program clang-tidy-22; }

list_bundle() {
  need_program git
  need_program patchelf
  need_program xz xz-utils
}

list_package() {
  need_program dpkg-shlibdeps dpkg-dev
  need_program file
  need_program patchelf
}

list_sanitize() {
  need_program clang++ clang
  need_program llvm-symbolizer llvm
  echo '#include <omp.h>' | clang++ -E -x c++ - &>/dev/null || missing+=(libomp-dev)
  echo 'int main() {}' | clang++ -fsanitize=address -x c++ -o /dev/null - &>/dev/null || missing+=(libclang-rt-dev)
}

install_missing() {
  ((${#missing[@]} > 0)) || return 0
  mapfile -t missing < <(printf '%s\n' "${missing[@]}" | sort -u)
  # Conda's compiler would not see what apt installs.
  [[ -z ${CONDA_PREFIX:-} || ${CXX:-} != "$CONDA_PREFIX"/* ]] ||
    die "this conda environment lacks what Debian calls ${missing[*]}. environment.yml lists conda's names"
  has apt-get || die "install your distribution's equivalents of these Debian packages, then run this again: ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    has sudo || die "there is no sudo. Run this as root, then try again: apt-get install ${missing[*]}"
    apt=(sudo "${apt[@]}")
  fi
  say "installing ${missing[*]}"
  # One unreachable third-party source fails the update, though the packages may well be at hand.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 || die "apt could not install ${missing[*]}"
}

pip_install() {
  "$venv/bin/python" -m pip --version &>/dev/null || python3 -m venv --clear "$venv"
  say "installing ${*: -1}"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
}

install_linter() {
  [[ $("$venv/bin/python" -m "$1" --version 2>/dev/null) == "$1 $2"* ]] || pip_install "$1==$2"
}

# Only its headers are used: the simulator has to run NVIDIA's own kernels to right answers.
install_cutlass() {
  [[ -d $root/.deps/cutlass/nvidia_cutlass-$1.dist-info ]] ||
    pip_install --no-deps --no-compile --upgrade --target "$root/.deps/cutlass" "nvidia-cutlass==$1"
}

# Headers too. snug builds without them, so a failure only costs cuDNN's attention.
install_cudnn_frontend() {
  [[ -d $root/.deps/cudnn-frontend/nvidia_cudnn_frontend-$1.dist-info ]] ||
    pip_install --no-deps --no-compile --only-binary :all: --upgrade --target "$root/.deps/cudnn-frontend" \
      "nvidia-cudnn-frontend==$1" || say "warning: without cudnn-frontend, snug will have only its own attention"
}

# cuobjdump and nvdisasm, which a slim toolkit lacks. The build checks the Hopper kernels with them.
install_disassembler() {
  if has cuobjdump && has nvdisasm; then return; fi
  [[ -d $root/.deps/disassembler/nvidia_cuda_nvdisasm-$1.dist-info ]] ||
    pip_install --no-deps --only-binary :all: --upgrade --target "$root/.deps/disassembler" \
      "nvidia-cuda-cuobjdump==$1" "nvidia-cuda-nvdisasm==$1" || say "warning: without a disassembler, snug will not run its Hopper kernels"
}

# Debian has no Arrow C++. The pyarrow wheel holds its headers and libraries, which need no Python and are the same in
# the wheel for each Python. Only they are kept.
install_arrow() {
  local kept=$root/.deps/arrow wheel=$root/.deps/pyarrow
  if has_arrow || [[ -e $kept/version-$1 ]]; then return; fi
  rm -rf -- "$wheel"
  if ! pip_install --no-deps --no-compile --only-binary :all: --python-version 3.12 --target "$wheel" "pyarrow==$1"; then
    say "warning: without Arrow C++, snug will not read Parquet and Arrow files"
    return
  fi
  rm -rf -- "$kept"
  mkdir -p -- "$kept/lib"
  mv -- "$wheel"/pyarrow/include "$wheel"/pyarrow-*.dist-info/licenses/{LICENSE,NOTICE}.txt "$kept"
  mv -- "$wheel"/pyarrow/lib{arrow,parquet}.so.* "$kept/lib"
  rm -rf -- "$wheel"
  touch -- "$kept/version-$1"
}

(($# > 0)) || set -- build test lint bundle package
for job; do
  case $job in
    build | test | lint | bundle | package | tidy | sanitize) "list_$job" ;;
    -h | --help) usage 0 ;;
    *) usage 2 ;;
  esac
done
install_missing
for job; do
  if [[ $job == build ]]; then install_arrow 27.0.0; fi
  if [[ $job == build ]] && has_nvcc; then
    install_cudnn_frontend 1.23.0
    install_disassembler 13.4.92
  fi
  if [[ $job == test ]] && has_nvcc; then install_cutlass 4.2.0.0; fi
  if [[ $job == lint ]]; then
    install_linter ruff 0.17.8
    install_linter mypy 2.5.0
  fi
done
