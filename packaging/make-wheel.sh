#!/bin/bash
# Builds the wheel, with its adapters for PyTorch, into dist/. `make wheel` installs what it needs.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.deps/tools/bin:$PATH
# The folder is also that of the .deb, so that ccache finds the same commands.
rm -rf build-package dist/*.whl

python packaging/torch_headers.py .deps/torch
CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-2} pip wheel --no-deps --wheel-dir build-package/wheel \
  -Cbuild-dir=build-package -Ccmake.define.VRAMPOOL_TORCH_HEADERS="$PWD/.deps/torch" \
  -Ccmake.define.CMAKE_TOOLCHAIN_FILE="$PWD/cmake/portable.cmake" .

# auditwheel refuses a wheel that needs more than its platform has.
platform=(--plat auto)
if [[ -d .deps/old-libstdc++ ]]; then platform=(--plat manylinux_2_28_x86_64 --only-plat); fi
AUDITWHEEL_LD_LIBRARY_PATH=$PWD/.deps/portable/lib auditwheel repair "${platform[@]}" \
  --exclude 'libc10*.so' --exclude libtorch_cuda.so --wheel-dir dist build-package/wheel/*.whl
