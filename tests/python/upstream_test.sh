#!/bin/bash
# Usage: upstream_test.sh [PATTERN]
# Runs PyTorch's own tests of its allocator, with and without the pool. No wheel has them. They come
# from conda-forge's last package that does, and are under PyTorch's licence.
set -euo pipefail
cd "$(dirname "$0")/../.."
package=pytorch=2.8.0=cpu_generic_py311_h63106fc_0
work=$PWD/.deps/pytorch-tests

if [[ ! -d $work/test ]]; then
  rm -rf "$work"
  MAMBA_ROOT_PREFIX=$work/mamba micromamba create --quiet --yes --download-only --no-deps \
    --prefix "$work/unused" --channel conda-forge "$package"
  mv "$(find "$work/mamba/pkgs" -type d -path '*/info/test/test' -prune)" "$work/draft"
  rm -rf "$work/mamba"
  .venv/bin/pip install --quiet --disable-pip-version-check --target "$work/draft" expecttest
  # Later releases want the call.
  sed -i 's/@serialTest$/&()/' "$work"/draft/test_*.py
  mv "$work/draft" "$work/test"
fi
PYTHONPATH=tests/python .venv/bin/python tests/python/beside_stock/upstream.py "$work/test" "$@"
