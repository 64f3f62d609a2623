#!/bin/bash
# Usage: cuda_example_test.sh BUILD_FOLDER
# Builds examples/cuda against an installed vrampool, and runs it on the simulation. That checks its
# use of memory and streams. Kernels do nothing there, so its samples are not looked at.
set -euo pipefail
PATH=$(dirname "$(readlink -f "$0")")/../../.deps/nvcc/bin:$PATH
example=$(dirname "$(readlink -f "$0")")/../../examples/cuda
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for component in runtime development; do
  cmake --install "$1" --prefix "$work/opt" --component $component > /dev/null
done
# The simulation can only take the place of a shared runtime.
cmake -S "$example" -B "$work/build" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$work/opt" \
  -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared
cmake --build "$work/build"

mapfile -t machine < <("$1/bin/vrampool-sim" create "$work/machine" --gpus 1 --memory 4GiB --runtime)
env -u CUDA_VISIBLE_DEVICES "${machine[@]}" \
  "$work/opt/bin/vrampool" run --standalone --record "$work/trace" -- "$work/build/smoothing"
[[ $(grep -c '^a ' "$work/trace") == 20 && $(grep -c '^f ' "$work/trace") == 20 ]]
[[ $("$1/bin/vrampool-sim" show "$work/machine") == *'"violations": []'* ]]
