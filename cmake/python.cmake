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
install(TARGETS vrampool-pluggable ${VRAMPOOL_PRELOAD_TARGETS} DESTINATION ${native}/lib
        COMPONENT wheel)

# The programs bring the libraries that a machine may lack. RPATH, unlike RUNPATH, also applies to
# what those libraries need.
set(programs cli vrampoold)
set_target_properties(${programs} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
foreach(program ${programs})
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags LINKER:--as-needed)
  list(APPEND program_files $<TARGET_FILE:${program}>)
endforeach()
install(TARGETS ${programs} DESTINATION ${native}/bin COMPONENT wheel)
install(CODE "
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${program_files} RESOLVED_DEPENDENCIES_VAR needed
       PRE_EXCLUDE_REGEXES ^ld-linux [[^lib(c|m|dl|rt|pthread|gcc_s|stdc..|systemd|vrampool)\\.so]])
  foreach(library \${needed})
    cmake_path(GET library FILENAME soname)
    file(REAL_PATH \${library} library)
    file(INSTALL \${library} DESTINATION \${CMAKE_INSTALL_PREFIX}/${native}/lib RENAME \${soname})
  endforeach()" COMPONENT wheel)
