#!/bin/bash
# Usage: torch_test.sh WHEEL [VERSION...]
# Runs the Python tests with each PyTorch and the wheel's adapters for it, or else with the oldest
# that is supported and the newest on PyPI. That an adapter compiles shows too little: releases also
# change which calls they make. PYTEST_ADDOPTS can narrow the tests.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work" build/lib/adapters' EXIT
python3 -m zipfile --extract "$1" "$work/wheel"
shift
(($# > 0)) || set -- "$(head -n 1 packaging/torch-releases.txt)" '*'
python=$work/venv/bin/python

# Whether both adapters load, and from that folder.
adapters_are_in() {
  PYTHONPATH=libclient/python VRAMPOOL_CACHE_DIR=$work/compiled "$python" -c '
import sys, torch, vrampool.torch._adapters as adapters
for backend in ("host", "cuda"):
    assert adapters.load_adapter(torch, backend)._name.startswith(sys.argv[1]), backend' "$1"
}

failed=()
for version in "$@"; do
  python3 -m venv --clear "$work/venv"
  requirement="torch==$version"
  "$python" -m pip install --quiet --disable-pip-version-check --no-compile "${requirement%==\*}" \
    accelerate lightning numpy nvidia-cuda-crt peft pytest pytest-xdist transformers
  "$python" -m pip show torch | grep '^Version'
  cp libclient/python/vrampool.pth "$work"/venv/lib/python3*/site-packages/

  rm -f build/lib/adapters
  adapters_are_in "$work/compiled" || failed+=("Compiling for $version")
  # It leads nowhere once this script has ended, however that was.
  ln -s "/proc/$$/root$work/wheel/vrampool/native/lib/adapters" build/lib/adapters
  if ! adapters_are_in "$(pwd -P)/build/lib/adapters"; then
    failed+=("The wheel's adapters for $version")
    continue
  fi
  # These two need PyTorch Geometric, whose 2.8 cannot be imported under PyTorch 2.16.
  "$python" -m pytest --numprocesses "${JOBS:-2}" --dist loadfile \
    -k 'not graph_network and not four_ranks_train' || failed+=("The tests with $version")
done
for each in "${failed[@]}"; do echo "$each failed." >&2; done
((${#failed[@]} == 0))
