#!/bin/bash
# Usage: make-gpu-kit.sh [BUILD_FOLDER [KIT_FOLDER]]
# Assembles the GPU kit (docs/gpu-kit.md) from a finished build.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "$0")")")
build=${1:-$root/build}
kit=${2:-$root/dist/gpu-kit}
limit_mib=40

programs=(bin/{vrampoold,vrampool,vrampool-sim,integration_tests,test_client}
  bin/{failure_tests,busy_client,segment_tests}
  bin/{contract_tests,fault_tests,gpu_allocators,gpu_probe,gpu_peer})
libraries=(lib/libvrampool.so{,.0} lib/libvrampool-{preload,counter}.so
  sim/{libcuda.so.1,libnvidia-ml.so.1,libvrampool-sim-runtime.so})
# glibc must match the target's loader, and the driver its kernel module.
left_to_the_target='^(lib(c|m|dl|rt|pthread|resolv|cuda|nvidia-ml)\.so|ld-linux)'

fail() {
  echo "make-gpu-kit: $*" >&2
  exit 1
}

command -v patchelf > /dev/null || fail "patchelf is missing. Run 'make gpu-kit'."
for file in "${programs[@]}" "${libraries[@]}"; do
  [[ -f $build/$file ]] || fail "$build/$file is missing. Run 'make gpu-kit'."
done
if [[ -e $kit && ! -f $kit/checks/10-contract ]]; then
  fail "$kit exists and is not a GPU kit. Remove it, or name another folder."
fi

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"
mkdir "$stage"/{bin,lib,sim}
cp -r "$root"/tests/gpu/kit/. "$stage"
cp "$root/docs/gpu-kit.md" "$stage/README.md"
git -C "$root" describe --always --dirty > "$stage/VERSION" 2> /dev/null ||
  echo "not from a git checkout" > "$stage/VERSION"

# Plain files only, as links do not survive every way of copying a folder.
for file in "${programs[@]}" "${libraries[@]}"; do
  cp -L "$build/$file" "$stage/$file"
  while read -r name arrow path _; do
    [[ $arrow == '=>' && ! $name =~ $left_to_the_target ]] || continue
    [[ -f $path ]] || fail "$file needs $name, which is not installed."
    cp -L "$path" "$stage/lib/$name"
  done < <(ldd "$build/$file")
done

# A path in each file, not LD_LIBRARY_PATH: the target's own programs must not get our libraries.
for file in "$stage"/{bin,lib,sim}/*; do
  strip --strip-unneeded "$file"
  # shellcheck disable=SC2016
  patchelf --set-rpath '$ORIGIN:$ORIGIN/../lib' "$file"
done

# The Python package is laid out as in a wheel. `vrampool run` finds its hook beside bin/.
cp -rL "$build"/{include,share} "$root/examples" "$stage"
native=$stage/python/vrampool/native
mkdir -p "$native/lib"
cp -r "$root/libclient/python/vrampool" "$stage/python"
cp -r "$stage"/{include,share} "$native"
cp "$stage/lib/libvrampool.so.0" "$native/lib"
# The adapter needs these headers of CUDA's, and PyTorch's wheels leave them out.
for folder in "$root/.deps/nvidia/cu13" "${CUDA_HOME:-}" /usr/local/cuda; do
  [[ -d $folder/include/crt ]] || continue
  mkdir -p "$stage/python/nvidia/cu13/include"
  cp -rL "$folder/include/crt" "$stage/python/nvidia/cu13/include"
  break
done
find "$stage" -name __pycache__ -prune -exec rm -r {} +

size_mib=$(du -sm --apparent-size "$stage" | cut -f1)
((size_mib < limit_mib)) || fail "the kit is $size_mib MiB, and must stay under $limit_mib."
glibc=$(objdump -p "$stage"/{bin,lib,sim}/* | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -n 1)

rm -rf "$kit"
mkdir -p "$(dirname "$kit")"
mv "$stage" "$kit"
echo "$kit: $size_mib MiB, for glibc ${glibc#GLIBC_} or later. Copy it to a GPU machine and ./run it."
