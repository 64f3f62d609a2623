#!/bin/bash
# Installs whatever is missing of the groups named, on Debian 12 or Ubuntu 24.04 and later.
# System packages come from apt, as root or through sudo. The rest goes into .deps/.
set -euo pipefail

usage="usage: install-deps.sh [GROUP...]
  build   the compiler, the libraries and CUDA's headers (the default)
  test    GoogleTest, Google Benchmark, Prometheus, nvcc and, with micromamba, NVIDIA's libcuda
  python  what a virtual environment with the Python package needs
  fuzz    clang and libFuzzer
  kit     what assembles the GPU kit
  package what makes the .deb and the wheel, with micromamba also for older systems
  guest   QEMU and debootstrap
  lint    clang-format, clang-tidy, ruff, mypy and shellcheck"
deps=$(dirname "$(dirname "$(readlink -f "$0")")")/.deps

say() { echo "install-deps: $*" >&2; }
fail() {
  say "$@"
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo > /dev/null; then
    sudo "$@"
  else
    fail "this needs root, and there is no sudo. Run it as root: $*"
  fi
}

apt_updated=false
apt_update() {
  # One broken source fails the update, though the others may have all that is needed.
  $apt_updated || as_root apt-get update -qq || say "apt-get update failed; trying to go on."
  apt_updated=true
}

need_packages() {
  if ! command -v apt-get > /dev/null; then
    say "this system has no apt. Make sure that it has the equivalents of: $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -Wf '${db:Status-Status} ' "$package" 2> /dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing ${missing[*]}"
  apt_update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" > /dev/null ||
    fail "apt could not install ${missing[*]}. Its message is above."
}

# pip in an environment of its own, so that the system's Python is left as it is.
tools_pip() {
  if [[ ! -x $deps/tools/bin/pip ]]; then
    need_packages python3-venv ca-certificates
    python3 -m venv --clear "$deps/tools"
  fi
  "$deps/tools/bin/python" -m pip --quiet --disable-pip-version-check "$@"
}

from_conda() {
  micromamba create --yes --quiet --root-prefix "$deps/mamba" --override-channels -c conda-forge \
    --prefix "$@"
}

need_boost() {
  local version
  version=$(sed -n 's/^#define BOOST_VERSION //p' /usr/include/boost/version.hpp 2> /dev/null) || :
  ((${version:-0} < 108100)) || return 0
  if grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; then
    [[ -z $version ]] || say "Boost 1.81's headers will replace the older ones that are installed."
    need_packages libboost1.81-dev
  else
    need_packages libboost-dev
  fi
}

# Each header comes from a CUDA 13 toolkit, or else from NVIDIA's package of it on PyPI.
need_cuda_headers() {
  local folder entry stage folders=("$deps/nvidia/cu13/include") missing=()
  for folder in "${CUDA_HOME:-/usr/local/cuda}/include" /usr/local/cuda/include; do
    if grep -qs '^#define CUDA_VERSION 13' "$folder/cuda.h"; then folders+=("$folder"); fi
  done
  for entry in cuda.h:nvidia-cuda-runtime==13.0.96 crt/host_defines.h:nvidia-cuda-crt==13.0.88 \
    nvml.h:nvidia-nvml-dev==13.0.87 nvtx3/nvToolsExt.h:nvidia-nvtx==13.0.85; do
    for folder in "${folders[@]}"; do
      [[ ! -f $folder/${entry%%:*} ]] || continue 2
    done
    missing+=("${entry#*:}")
  done
  ((${#missing[@]} > 0)) || return 0
  say "unpacking the headers of ${missing[*]} into $deps"
  stage=$deps/stage
  rm -rf "$stage"
  tools_pip install --no-deps --target "$stage" "${missing[@]}" ||
    fail "PyPI did not give CUDA's headers. Try again, or set CUDA_HOME to a CUDA 13 toolkit."
  mkdir -p "${folders[0]}"
  cp -r "$stage"/nvidia/cu13/include/. "${folders[0]}"
  rm -rf "$stage"
}

# Unpacked, because installing the package would start a server on port 9090 at every boot.
need_prometheus() {
  if [[ -x $deps/bin/promtool ]] || command -v promtool > /dev/null; then return; fi
  if ! command -v apt-get > /dev/null; then
    say "this system has no apt. Put Prometheus's promtool on the PATH."
    return
  fi
  say "unpacking prometheus and promtool into $deps/bin"
  local stage=$deps/stage package packages=(prometheus)
  apt_update
  # Later releases have a package for each program.
  if [[ -n $(apt-cache search --names-only '^promtool$') ]]; then packages+=(promtool); fi
  rm -rf "$stage"
  mkdir -p "$stage" "$deps/bin"
  (cd "$stage" && apt-get download -qq -o APT::Sandbox::User=root "${packages[@]}")
  for package in "$stage"/*.deb; do dpkg-deb --extract "$package" "$stage"; done
  mv "$stage"/usr/bin/{prometheus,promtool} "$deps/bin"
  rm -rf "$stage"
}

# NVIDIA's own libcuda.so.1, which loads with no GPU. The tests that need it skip without it.
need_real_driver() {
  local folder=$deps/drivers/$1 package=cuda-compat=$2 stage=$deps/stage
  [[ ! -f $folder/libcuda.so.1 ]] || return 0
  if ! command -v micromamba > /dev/null; then
    say "there is no micromamba to fetch $package, so the tests against driver $1 will skip."
    return
  fi
  say "unpacking the libcuda of driver $1 into $folder"
  rm -rf "$stage"
  if from_conda "$stage" "$package"; then
    mkdir -p "$folder"
    mv "$(readlink -f "$stage/cuda-compat/libcuda.so.1")" "$folder/libcuda.so.1"
  else
    say "conda-forge did not give $package, so the tests against driver $1 will skip."
  fi
  rm -rf "$stage"
}

# From PyPI even beside a toolkit, so that the tests meet the same one everywhere.
need_nvcc() {
  [[ ! -d $deps/nvcc ]] || return 0
  say "unpacking nvcc into $deps/nvcc"
  local stage=$deps/stage
  rm -rf "$stage"
  tools_pip install --no-deps --target "$stage" nvidia-{cuda-nvcc,cuda-crt,nvvm}==13.0.88 \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85
  # A wheel can hold no links, and nvcc looks for these.
  ln -s lib "$stage/nvidia/cu13/lib64"
  ln -s libcudart.so.13 "$stage/nvidia/cu13/lib/libcudart.so"
  mv "$stage/nvidia/cu13" "$deps/nvcc"
  rm -rf "$stage"
}

# A compiler for glibc 2.28, and the libraries: cmake/portable.cmake.
need_portable_toolchain() {
  [[ ! -d $deps/old-libstdc++/lib ]] || return 0
  if ! command -v micromamba > /dev/null || [[ $(uname -m) != x86_64 ]]; then
    say "with no micromamba, or not on x86-64, the packages will need a system as new as this one."
    return
  fi
  say "installing a compiler for glibc 2.28 into $deps/portable"
  rm -rf "$deps/portable"
  from_conda "$deps/portable" gxx_linux-64=12.4 sysroot_linux-64=2.28 libboost-headers=1.83 \
    cli11=2.3.2 flatbuffers=23.5.26 fmt=9.1.0 libsqlite=3.54 ncurses=6 nlohmann_json=3.11.3 \
    spdlog=1.11.0 tomlplusplus=3.3.0
  # It would have every program look for its libraries in that folder.
  sed -i "s|-rpath $deps/portable/lib||" "$deps"/portable/lib/gcc/*/*/specs
  from_conda "$deps/old-libstdc++" --no-deps libstdcxx-ng=7.3.0
}

need_python_linters() {
  local wanted="ruff==0.17.8 mypy==2.5.0 grafana-foundation-sdk==1769699379!11.6.0"
  local record=$deps/tools/linters
  [[ $(cat "$record" 2> /dev/null) != "$wanted" ]] || return 0
  say "installing $wanted into $deps/tools"
  # shellcheck disable=SC2086
  tools_pip install $wanted
  echo "$wanted" > "$record"
}

for group in "${@:-build}"; do
  case $group in
    build)
      need_packages g++ make cmake ninja-build pkgconf flatbuffers-compiler libflatbuffers-dev \
        libcli11-dev libfmt-dev libspdlog-dev libtomlplusplus-dev nlohmann-json3-dev \
        libncurses-dev libsqlite3-dev
      need_boost
      need_cuda_headers
      ;;
    test)
      need_packages libgtest-dev libgmock-dev libbenchmark-dev curl procps python3 tmux
      need_prometheus
      need_nvcc
      need_real_driver 575 12.9.1
      need_real_driver 595 13.2.0
      ;;
    python) need_packages python3-venv python3-dev ca-certificates ;;
    fuzz) need_packages clang-16 libclang-rt-16-dev ;;
    kit) need_packages binutils patchelf ;;
    package)
      need_packages dpkg-dev file lintian lowdown
      tools_pip install auditwheel==6.8.2 patchelf 'pip>=25' remotezip
      need_portable_toolchain
      ;;
    guest) need_packages debian-archive-keyring debootstrap e2fsprogs qemu-system-x86 ;;
    lint)
      need_packages git clang-format-16 clang-tidy-16 shellcheck
      need_python_linters
      ;;
    -h | --help) echo "$usage" ;;
    *) fail "there is no group '$group'."$'\n'"$usage" ;;
  esac
done
