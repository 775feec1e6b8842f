# shellcheck shell=bash
# Shared by the scripts here and by .ci/run. It moves to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# Paths are cached relative to the build folder, so that a build in another checkout finds the same objects.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$PWD}

build_packages=(g++ cmake ninja-build ccache libeigen3-dev libfmt-dev nlohmann-json3-dev libcli11-dev zlib1g-dev
  pkg-config libjpeg-dev libpng-dev libwebp-dev libtiff-dev libgif-dev libgraphicsmagick1-dev libexif-dev
  libutf8proc-dev libzip-dev)
# shellcheck disable=SC2034  # each is for another script
{
  test_packages=(dataset-fashion-mnist libgtest-dev libbenchmark-dev libopenmpi-dev openmpi-bin python3-dev python3-venv)
  packing_packages=(git dpkg-dev file)
  lint_packages=(git clang-format clang-22 clang-tidy-22 shellcheck)
}
sanitizer_packages=(clang libclang-rt-dev libomp-dev llvm libgtest-dev libbenchmark-dev)

# Installs those of the build's packages, and of the given ones, that are missing.
install_packages() {
  local missing=() package as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Going on as if these were installed: ${build_packages[*]} $*"
    return
  fi
  for package in "${build_packages[@]}" "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" \
    >/dev/null
}

site_packages() { "$1/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }

# Configures build/ with the given options, and builds the given targets: build OPTION... -- TARGET...
build() {
  local options=()
  while [[ $1 != -- ]]; do
    options+=("$1")
    shift
  done
  shift
  cmake -G Ninja -B build "${options[@]}" | grep '^-- snug' || ((PIPESTATUS[0] == 0))
  cmake --build build --parallel "$(nproc)" --target "$@"
}

# Runs a GoogleTest program on all cores: run_in_shards PROGRAM ARGUMENT...
# Tests for the CPU and the GPU alternate, so an even number of shards would leave half of them idle.
run_in_shards() {
  local shards=$((4 * $(nproc) + 1))
  seq 0 $((shards - 1)) | GTEST_TOTAL_SHARDS=$shards xargs -P "$(nproc)" -I{} env GTEST_SHARD_INDEX={} "$@" --gtest_brief=1
}

# Builds with clang and sanitizers, for the CPU alone, in build-FIRST_SANITIZER: build_sanitized SANITIZERS TARGET...
build_sanitized() {
  local folder=build-${1%%,*}
  install_packages "${sanitizer_packages[@]}"
  CXX=clang++ cmake -G Ninja -B "$folder" -DSNUG_CUDA=OFF -DSNUG_TESTS=ON -DSNUG_SANITIZE="$1" >/dev/null
  cmake --build "$folder" --parallel "$(nproc)" --target "${@:2}"
  export UBSAN_OPTIONS=print_stacktrace=1
}
