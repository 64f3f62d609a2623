#!/bin/bash
# Usage: install_test.sh REQUIREMENT...
# Gives each, a wheel or a git+file:// address, to pip in a new environment. Then, away from the
# checkout, trains a model there with `vrampool run --standalone` on the host backend.
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH "${!VRAMPOOL_@}"
export CUDA_VISIBLE_DEVICES='' OMP_NUM_THREADS=1 VRAMPOOL_CACHE_DIR=$work/cache
cp "$root"/examples/{training,transformer}.py "$work"
trainer=(python transformer.py --steps 4 --layers 1 --width 64 --batch 2 --longest 64)
losses() { grep -o '"losses": [^]]*'; }

for requirement in "$@"; do
  python3 -m venv --clear "$work/venv"
  "$work/venv/bin/pip" install --quiet --disable-pip-version-check "$requirement"
  packages=$(echo "$work"/venv/lib/python3*/site-packages)
  # Borrows PyTorch. Python reads no .pth file in that folder, so the checkout stays unknown.
  echo "$root"/.venv/lib/python3*/site-packages > "$packages/torch.pth"
  (
    cd "$work"
    export PATH=$work/venv/bin:$PATH
    set -x
    vrampoold --version
    python -c 'import ctypes, vrampool._paths as paths; ctypes.CDLL(paths.PLUGGABLE)'
    LD_PRELOAD=$packages/vrampool/native/lib/libvrampool-preload.so python -c \
      'import ctypes, vrampool._paths as paths; ctypes.CDLL(None).vrampool_preload_calls(b"cuInit")
ctypes.CDLL(paths.PREFIX / "lib/libvrampool-counter.so")'
    ldd "$packages"/vrampool/native/{bin/,lib/lib}* > libraries
    if grep -F -e "$root/build" -e 'not found' libraries; then exit 1; fi
    stock=$("${trainer[@]}" | losses)
    pooled=$(vrampool run --standalone --record trace -- "${trainer[@]}" | losses)
    [[ $pooled == "$stock" && $(grep -cx s trace) == 4 ]]
    # Isolated mode ignores PYTHONPATH, and must be in the pool all the same.
    vrampool run --standalone -- python -I -c \
      'import torch, vrampool; x = torch.ones(9); assert vrampool.client().stats().live_bytes == 36'
  )
  echo "Passed: $requirement"
done
