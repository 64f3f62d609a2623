# What the Python package needs beside its modules. libclient/python/vrampool/_paths.py finds it
# under one prefix: vrampool/native in a wheel, and the build folder in a checkout.

set(hook_folder ${PROJECT_SOURCE_DIR}/libclient/python/hook)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/vrampool)
file(CREATE_LINK ${hook_folder} ${PROJECT_BINARY_DIR}/share/vrampool/hook SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/libclient/torch ${PROJECT_BINARY_DIR}/share/vrampool/torch
     SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/libclient/include ${PROJECT_BINARY_DIR}/include SYMBOLIC)

# `vrampool run` looks for its hook relative to itself.
install(FILES ${hook_folder}/sitecustomize.py DESTINATION share/vrampool/hook COMPONENT runtime)

if(NOT SKBUILD)
  return()
endif()

set(native vrampool/native)
install(FILES ${hook_folder}/sitecustomize.py DESTINATION ${native}/share/vrampool/hook
        COMPONENT wheel)
install(FILES libclient/python/vrampool.pth DESTINATION . COMPONENT wheel)
install(DIRECTORY libclient/include DESTINATION ${native} COMPONENT wheel)
install(DIRECTORY libclient/torch DESTINATION ${native}/share/vrampool COMPONENT wheel
        FILES_MATCHING PATTERN "*pp")
# A wheel holds no links, so each library goes by its soname alone.
install(PROGRAMS $<TARGET_FILE:vrampool> DESTINATION ${native}/lib RENAME libvrampool.so.0
        COMPONENT wheel)
install(TARGETS vrampool-pluggable vrampool-pluggable-abi0 ${VRAMPOOL_PRELOAD_TARGETS}
        DESTINATION ${native}/lib COMPONENT wheel)

# `make wheel` then has auditwheel add the libraries that another machine may lack.
set_target_properties(cli vrampoold PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS cli vrampoold DESTINATION ${native}/bin COMPONENT wheel)

include(cmake/notices.cmake)
install(FILES ${notices} DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel)
