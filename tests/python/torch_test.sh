#!/bin/bash
# Usage: torch_test.sh [VERSION...]
# Runs the Python tests with each PyTorch, or else with the oldest that is supported and the newest
# on PyPI, in an environment of its own. That the adapter compiles shows too little: releases also
# change which calls they make.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(($# > 0)) || set -- "$(head -n 1 packaging/torch-releases.txt)" '*'

for version in "$@"; do
  python3 -m venv --clear "$work"
  requirement="torch==$version"
  "$work/bin/pip" install --quiet --disable-pip-version-check --no-compile "${requirement%==\*}" \
    accelerate lightning numpy nvidia-cuda-crt peft pytest transformers
  "$work/bin/pip" show torch | grep '^Version'
  cp libclient/python/vrampool.pth "$work"/lib/python3*/site-packages/
  # These two need PyTorch Geometric, whose 2.8 cannot be imported under PyTorch 2.16.
  "$work/bin/python" -m pytest -k 'not graph_network and not four_ranks_train_from_one_table'
done
