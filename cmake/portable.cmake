# A toolchain file, for packages that need only glibc 2.28 and the libstdc++ of GCC 7. It does
# nothing unless `scripts/install-deps.sh package` has fetched the compiler.

cmake_path(SET deps NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.deps)
if(NOT EXISTS ${deps}/old-libstdc++/lib)
  return()
endif()

set(VRAMPOOL_PORTABLE ${deps}/portable)
set(CMAKE_C_COMPILER ${VRAMPOOL_PORTABLE}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${VRAMPOOL_PORTABLE}/bin/x86_64-conda-linux-gnu-g++)
list(PREPEND CMAKE_PREFIX_PATH ${VRAMPOOL_PORTABLE})
set(CMAKE_EXE_LINKER_FLAGS_INIT "-static-libstdc++ -pie")
if(VRAMPOOL_DEB)
  set(CMAKE_INSTALL_LIBDIR lib/x86_64-linux-gnu CACHE PATH "This compiler does not know Debian's")
endif()
# What runs inside PyTorch must share its libstdc++.
set(VRAMPOOL_OLD_LIBSTDCXX ${deps}/old-libstdc++/lib/libstdc++.so.6)
