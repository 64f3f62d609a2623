# What `cmake --install` and the packages hold, in four components:
#   runtime      the daemon, the CLI and the library
#   development  headers, and the files for find_package(vrampool) and pkg-config
#   service      systemd's files and the default config
#   docs         the manual, the dashboard and the alert rules

include(CMakePackageConfigHelpers)

install(TARGETS vrampool EXPORT vrampool
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
install(TARGETS ${VRAMPOOL_PRELOAD_TARGETS} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
        COMPONENT runtime)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
install(TARGETS cli vrampoold COMPONENT runtime)
install(FILES cli/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME vrampool COMPONENT runtime)

set(cmake_dir ${CMAKE_INSTALL_LIBDIR}/cmake/vrampool)
install(DIRECTORY libclient/include/ TYPE INCLUDE COMPONENT development)
install(EXPORT vrampool FILE vrampool-config.cmake NAMESPACE vrampool:: DESTINATION ${cmake_dir}
        COMPONENT development)
write_basic_package_version_file(vrampool-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/vrampool-config-version.cmake DESTINATION ${cmake_dir}
        COMPONENT development)
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/vrampool.pc.in vrampool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/vrampool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
        COMPONENT development)

# systemd looks in lib/ whatever the architecture.
configure_file(systemd/vrampoold.service.in vrampoold.service @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/vrampoold.service systemd/vrampoold.socket
              systemd/vrampoold-devices.service
        DESTINATION lib/systemd/system COMPONENT service)
foreach(kind sysusers tmpfiles)
  install(FILES systemd/${kind}.conf DESTINATION lib/${kind}.d RENAME vrampool.conf
          COMPONENT service)
endforeach()
# With the prefix /usr, this is /etc. An administrator's edits are left alone.
set(config_dir ${CMAKE_INSTALL_SYSCONFDIR}/vrampool)
if(CMAKE_INSTALL_PREFIX STREQUAL "/usr")
  set(config_dir ${CMAKE_INSTALL_FULL_SYSCONFDIR}/vrampool)
endif()
install(CODE "
  cmake_path(APPEND CMAKE_INSTALL_PREFIX \"${config_dir}\" OUTPUT_VARIABLE folder)
  if(NOT EXISTS \"\$ENV{DESTDIR}\${folder}/vrampoold.toml\")
    file(INSTALL \"${PROJECT_SOURCE_DIR}/systemd/vrampoold.toml\" DESTINATION \"\${folder}\")
  endif()" COMPONENT service)

install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs COMPONENT docs)
install(FILES README.md TYPE DOC COMPONENT docs OPTIONAL)
install(DIRECTORY metrics/grafana metrics/prometheus DESTINATION ${CMAKE_INSTALL_DATADIR}/vrampool
        COMPONENT docs FILES_MATCHING PATTERN *.json PATTERN *.yml)
