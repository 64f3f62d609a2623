#!/bin/bash
# The simulation does not read PTX, so NVIDIA's assembler does: for its oldest GPU, and an H100.
set -euo pipefail
PATH=$(dirname "$(readlink -f "$0")")/../../.deps/nvcc/bin:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sed -n '/^\.version/,/^)";/p' "$(dirname "$0")/support/kernels.cpp" | head -n -1 > "$work/kernels.ptx"
for gpu in sm_75 sm_90; do
  ptxas --warning-as-error --gpu-name $gpu "$work/kernels.ptx" -o "$work/kernels.cubin"
done
