#!/bin/bash
# Usage: old_root_test.sh WHEEL
# Installs the wheel for each Python, in a root with glibc 2.28, the libstdc++ of GCC 7, no systemd,
# no compiler and no home. With each, a trainer runs under another PyTorch. It needs micromamba, and
# user namespaces or root.
set -euo pipefail
repository=$(readlink -f "$(dirname "$0")/../..")
deps=$repository/.deps
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT

mkdir "$root"/{dev,proc,tmp,work}
cp -a "$deps"/portable/x86_64-conda-linux-gnu/sysroot/lib64 "$root"
cp -L "$deps"/old-libstdc++/lib/libstdc++.so.6 "$deps"/portable/lib/libgcc_s.so.1 "$root/lib64"
cp "$1" "$repository"/examples/{training,transformer}.py "$root/work"

# A Python keeps the path that it was installed under, so the root has that too.
mkdir -p "$root$root"
inside() {
  # shellcheck disable=SC2016
  unshare --map-root-user --mount sh -c '
    mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" &&
    mount --bind "$0/python" "$0$0/python" && exec unshare --root "$0" --wd /work "$@"' "$root" \
    "$root/python/bin/python" -c 'import os, sys; os.execve(sys.argv[1], sys.argv[1:], {
      "PATH": os.path.dirname(sys.argv[1]), "HOME": "/proc/none", "USER": "trainer",
      "OMP_NUM_THREADS": "1"})' \
    "$root/python/bin/$1" "${@:2}"
}
trainer=(python transformer.py --steps 4 --layers 1 --width 64 --batch 2 --longest 64)
losses() { grep -o '"losses": [^]]*'; }

for pair in ${PAIRS:-3.10:2.6.0 3.11:2.8.0 3.12:2.11.0 3.13:2.14.1 3.14:2.16.0}; do
  rm -rf "$root/python"
  mkdir -p "$root$root/python"
  micromamba create --yes --quiet --root-prefix "$deps/mamba" --always-copy \
    --prefix "$root/python" --override-channels -c conda-forge "python=${pair%:*}" pip
  rm -f "$root"/python/lib/libstdc++*
  "$root/python/bin/pip" install --quiet --no-compile --root-user-action ignore "torch==${pair#*:}" numpy
  inside pip install --quiet --no-deps --no-index --root-user-action ignore "${1##*/}"
  inside python -c 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'

  stock=$(inside "${trainer[@]}" | losses)
  pooled=$(inside vrampool run --standalone --record trace -- "${trainer[@]}" | losses)
  [[ $pooled == "$stock" && $(grep -cx s "$root/work/trace") == 4 ]]
  inside python -c 'import ctypes, torch, vrampool._paths as paths, vrampool.torch._adapters as all
assert all.load_adapter(torch, "cuda")._name.startswith(str(paths.ADAPTERS))
for name in ("preload", "counter", "pluggable", "pluggable-abi0"):
    ctypes.CDLL(paths.PREFIX / f"lib/libvrampool-{name}.so", ctypes.RTLD_GLOBAL)'
  echo "Passed: Python ${pair%:*} and PyTorch ${pair#*:}"
done
